"""Quantizes a Keras MobileNetV2, which takes channels last, from a tf.data dataset.

pip install "./client/python[tensorflow]"
python examples/python/mobilenet_v2.py PHOTOS
"""

import argparse

import keras
import quantd


def main() -> None:
    parser = argparse.ArgumentParser(description="Quantizes MobileNetV2 into mobilenet_v2.int8.onnx.")
    parser.add_argument("photos", help="a folder of JPEG or PNG files")
    parser.add_argument("--weights", help="'imagenet' or a file; random weights if left out")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--preset", default="default")
    flags = parser.parse_args()

    keras.utils.set_random_seed(0)
    # Logits, since a softmax after random weights gives every class the same score and so would hide any error.
    model = keras.applications.MobileNetV2(weights=flags.weights, classifier_activation=None)
    photos = keras.utils.image_dataset_from_directory(flags.photos, labels=None, image_size=(224, 224))
    photos = photos.map(keras.applications.mobilenet_v2.preprocess_input)

    result = quantd.quantize(model, calib=photos, max_samples=flags.samples, preset=flags.preset)
    result.save("mobilenet_v2.int8.onnx")
    print(result.report)


if __name__ == "__main__":
    main()
