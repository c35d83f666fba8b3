# BERT's top two layers trained on Weibo's text, against the frozen encoder. Pass the corpus with --data.
model: textual
data: weibo
params:
  tune_layers: 2
  standardize: true
  feature_dim: 256
  optimizer: adamw
  weight_decay: 0.01
  lr: 1e-3
  warmup: 0.1
  schedule: linear
  batch_size: 32
  epochs: 3
ablation:
  seeds: 2
  variants:
    Frozen: {tune_layers: 0}
    Frozen for 20 epochs: {tune_layers: 0, epochs: 20}
