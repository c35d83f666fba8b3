# PMFD: Optuna samples the three fusion stages together with the sizes and learning rate.
model: pmfd
data: demo
params:
  early_fusion: [true, false]
  mid_fusion: [true, false]
  late_fusion: [true, false]
  lstm_hidden: [64, 128, 256]
  embedding_dim: [50, 100, 200]
  lr: {low: 3e-4, high: 5e-3, log: true}
  region_grid: 7                             # the paper's 14 gives four times the regions
  pretrain_epochs: 8
  epochs: 8
search:
  trials: 24
  finalists: 2
