# The best text-only detector for Weibo. Pass the corpus with --data.
# Like the test split, each validation fold holds events that training never saw.
model: textual
data: {path: weibo, validation: events, folds: 5}
params:
  text_layer: [8, 10, -1]
  text_pooling: [mean, mean_max]
  standardize: [true, false]
  feature_dim: [128, 256, 512]
  depth: [1, 2]
  dropout: {low: 0, high: 0.6, step: 0.1}
  weight_decay: [0, 1e-5, 1e-4, 1e-3]
  lr: {low: 2e-4, high: 4e-3, log: true}
  batch_size: 128
  epochs: 24
  patience: 6
search:
  trials: 64
  objective: val_accuracy
  confirm_seeds: 5
  average_seeds: true
