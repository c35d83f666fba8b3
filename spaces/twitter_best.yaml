# The best detector for MediaEval 2016 Twitter. Pass the corpus with --data.
# A few images hold most posts, so the objective counts each group of duplicates once. Folds of whole events
# do not work here: one event is 74% of the posts, and the search then rewards constant guesses.
model: bpmf
data: {path: twitter, folds: 3}
params:
  loss_weighting: [none, class, image_group]
  standardize: [true, false]
  text_layer: [4, 8, -1]
  bilinear_fusion: [true, false]
  event_classifier: [true, false]
  grl_lambda: {low: 0, high: 2}
  feature_dim: [16, 32, 64]
  dropout: {low: 0, high: 0.6, step: 0.1}
  weight_decay: [0, 1e-4, 1e-3, 1e-2]
  lr: {low: 1e-4, high: 3e-3, log: true}
  epochs: 12
  patience: 4
search:
  trials: 64
  objective: val_accuracy_by_group
  confirm_seeds: 5
  average_seeds: true
