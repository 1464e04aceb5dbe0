"""Fetches the models as ONNX: exports.py NAME OUT.onnx"""

import sys

VISION = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv3": "mobilenetv3_small_100.lamb_in1k",
}
DETR = "facebook/detr-resnet-50"
DETR_SIDE = 480
VIT = "google/vit-base-patch16-224"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "Xenova/all-MiniLM-L6-v2"
FIXED_TOKENS = 32
TRANSFORMERS = ("vit", "distilbert", "minilm", "minilm-fixed", "detr")


def export(name, path):
    if name.startswith("minilm"):
        import onnx
        from huggingface_hub import hf_hub_download

        # The rivals need opset 13 for scales by channel.
        model = onnx.version_converter.convert_version(onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")), 13)
        model.ir_version = max(model.ir_version, 7)
        if name == "minilm-fixed":
            for port in (*model.graph.input, *model.graph.output):
                for axis, size in zip(port.type.tensor_type.shape.dim, (1, FIXED_TOKENS), strict=False):
                    axis.dim_value = size
        onnx.save(model, path)
        return
    import timm
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return self.model(*inputs).logits

    class Detections(Logits):
        def forward(self, *inputs):
            found = self.model(*inputs)
            return found.logits, found.pred_boxes

    if name == "detr":
        model = Detections(transformers.AutoModelForObjectDetection.from_pretrained(DETR, attn_implementation="eager"))
        names = {"input_names": ["x"], "output_names": ["logits", "pred_boxes"]}
        example = (torch.zeros(1, 3, DETR_SIDE, DETR_SIDE),)
        torch.onnx.export(model.eval(), example, path, dynamo=False, opset_version=17, **names)
        return
    if name == "distilbert":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT, attn_implementation="eager")
        mask = torch.tensor([[1] * 9, [1] * 7 + [0] * 2])
        axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=500)}
        names = {"input_names": ["input_ids", "attention_mask"], "output_names": ["logits"]}
        example = (mask * 1000, mask)
        torch.onnx.export(
            Logits(model).eval(), example, path, dynamic_shapes=((axes, axes),), external_data=False, **names
        )
        return
    if name == "vit":
        model = Logits(transformers.AutoModelForImageClassification.from_pretrained(VIT, attn_implementation="eager"))
    elif name == "mobilenetv2":
        # Untrained, so for timing only.
        torch.manual_seed(0)
        model = timm.create_model("mobilenetv2_100")
    else:
        model = timm.create_model(VISION[name], pretrained=True)
    names = {"input_names": ["x"], "output_names": ["logits"]}
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), path, dynamo=False, opset_version=17, **names)


if __name__ == "__main__":
    export(*sys.argv[1:])
