# BPMF: Optuna samples the switches together with the sizes and rates.
model: bpmf
data: demo
params:
  bilinear_fusion: [true, false]
  event_classifier: [true, false]
  bilinear_norm: [true, false]               # sampled only with bilinear_fusion
  rank: [2, 5, 10]                           # likewise
  grl_lambda: {low: 0, high: 2}              # sampled only with event_classifier
  feature_dim: [16, 32, 64, 128]
  lr: {low: 1e-4, high: 1e-2, log: true}
  epochs: 20
search:
  trials: 64
