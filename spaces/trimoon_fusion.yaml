# TRIMOON: Optuna samples the five stages together with the LSTM size and learning rate.
model: trimoon
data: demo
params:
  first_gate: [true, false]
  co_attention: [true, false]
  second_gate: [true, false]
  second_fusion: [true, false]
  bilstm: [true, false]
  gate_measure: [learned, cosine]            # sampled only with a gate
  lstm_hidden: [16, 32, 64, 128]             # sampled only with bilstm
  lr: {low: 3e-4, high: 5e-3, log: true}
  epochs: 12
search:
  trials: 32
  finalists: 2
