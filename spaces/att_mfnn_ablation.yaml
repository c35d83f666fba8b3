# The rows of att-MFNN's published table. MFNN is the model with concatenation instead of attention.
model: att_mfnn
data: demo
ablation:
  variants:
    MFNN: {attention_fusion: false}
    no adversary: {event_classifier: false}
    MFNN, no adversary: {attention_fusion: false, event_classifier: false}
    no image: {use_image: false}
    MFNN, no image: {use_image: false, attention_fusion: false}
    MFNN, no emotion: {use_emotion: false}
    MFNN, no text: {use_text: false}
    text: {use_image: false, use_emotion: false}
    image: {use_text: false, use_emotion: false}
    emotion: {use_text: false, use_image: false}
  seeds: 5
