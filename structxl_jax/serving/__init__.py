"""ONNX files: the model's one definition, translated, quantized and tried in ONNX Runtime."""
