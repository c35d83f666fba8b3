# Every model against BPMF, each with the same tuning budget.
model: bpmf
data: {path: demo, source_domains: []}       # no pretraining, so that every post is used
params:
  lr: {low: 3e-4, high: 5e-3, log: true}
  epochs: 12
  patience: 3
ablation:
  variants:
    att-MFNN: {model: att_mfnn}
    TRIMOON: {model: trimoon}
    PMFD: {model: pmfd, region_grid: 7, lstm_hidden: 64}     # the paper: 14 and 256
    M-Model: {model: m_model, lstm_hidden: 64}
    Textual: {model: textual}
    Visual: {model: visual}
    LSTM: {model: lstm}
    VQA: {model: vqa}
    NeuralTalk: {model: neuraltalk}
    att-RNN: {model: att_rnn}
    EANN: {model: eann}
    MVAE: {model: mvae}
    BDANN: {model: bdann}
  tune: 3
  seeds: 5                                   # with fewer, Holm's adjustment of 13 tests hides even large gaps
