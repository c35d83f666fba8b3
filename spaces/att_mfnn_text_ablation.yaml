# The rows of att-MFNN's table that need no images, so that every post is used. `full` is its "no image" row.
model: att_mfnn
data: demo
params:
  use_image: false
ablation:
  variants:
    MFNN, no image: {attention_fusion: false}
    no adversary: {event_classifier: false}
    text: {use_emotion: false}
    emotion: {use_text: false}
  seeds: 10
