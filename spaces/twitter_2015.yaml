# The papers' protocol: test on the events of MediaEval 2015. Pass the Twitter corpus with --data.
model: bpmf
data: {path: twitter, test_events: [nepal, eclipse, garissa, samurai]}
ablation:
  variants:
    att-MFNN: {model: att_mfnn}
    BDANN: {model: bdann}
  seeds: 10
