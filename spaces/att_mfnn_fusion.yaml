# att-MFNN: Optuna samples the switches together with the sizes and rates.
model: att_mfnn
data: demo
params:
  use_emotion: [true, false]
  attention_fusion: [true, false]            # sampled only with use_emotion
  event_classifier: [true, false]
  grl_lambda: {low: 0, high: 2}              # sampled only with event_classifier
  feature_dim: [16, 32, 64]
  lr: {low: 1e-4, high: 1e-2, log: true}
  epochs: 20
search:
  trials: 64
