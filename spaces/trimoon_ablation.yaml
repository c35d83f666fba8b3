# TRIMOON without each of its five stages in turn.
model: trimoon
data: demo
params:
  epochs: 12
  patience: 3
ablation:
  design: leave_one_out
  switches: [first_gate, co_attention, second_gate, second_fusion, bilstm]
  seeds: 5
