"""Runs the folders of decoders.py in stock ONNX Runtime, as a program that generates would."""

from pathlib import Path

import numpy as np
import onnxruntime
from decoders import FEATURES, START_TOKEN, Config

MERGED = ("decoder_model_merged.onnx",) * 2
APART = "decoder_model.onnx", "decoder_with_past_model.onnx"


def tokens(windows, length=64, seed=0):
    return np.random.default_rng(seed).integers(3, Config.vocabulary, (windows, length))


def encoder_inputs(count, takes_tokens=True, seed=0):
    random = np.random.default_rng(seed)
    if not takes_tokens:
        return [{"input_features": random.standard_normal((1, FEATURES, 30), np.float32)} for _ in range(count)]
    rows = [random.integers(3, Config.vocabulary, (1, random.integers(8, 30))) for _ in range(count)]
    return [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in rows]


class Decoder:
    def __init__(self, folder, files=None, level="ENABLE_ALL"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
        encoder = Path(folder, "encoder_model.onnx")
        files = files or (MERGED if encoder.exists() else ("model.onnx",) * 2)
        self.encoder = onnxruntime.InferenceSession(encoder, options) if encoder.exists() else None
        self.first, self.later = (onnxruntime.InferenceSession(Path(folder, file), options) for file in files)

    def step(self, ids, start, known):
        """Gives the logits, and adds the caches to `known`."""
        session, end = self.later if start else self.first, start + len(ids)
        feed = known | {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            "use_cache_branch": np.array([start > 0]),
        }
        for port in session.get_inputs():
            if port.name.startswith("past") and port.name not in feed:
                element = np.float16 if "float16" in port.type else np.float32
                feed[port.name] = np.zeros((1, port.shape[1], 0, Config().head_size), element)
        results = session.run(None, {port.name: feed.get(port.name, ids[None]) for port in session.get_inputs()})
        outputs = {port.name: result for port, result in zip(session.get_outputs(), results, strict=True)}
        known |= {name.replace("present", "past_key_values"): cache for name, cache in outputs.items() if cache.size}
        return outputs["logits"][0].astype(np.float64)

    def log_probabilities(self, ids, encoder_feed=None):
        """After each token. The second half goes through the cache, if there is one."""
        known = {"encoder_hidden_states": self.encoder.run(None, encoder_feed)[0]} if self.encoder else {}
        has_cache = any(port.name.startswith("past") for port in self.later.get_inputs())
        prompt = len(ids) // 2 if has_cache else len(ids)
        rows = [self.step(ids[:prompt], 0, known)]
        rows += [self.step(ids[place : place + 1], place, known) for place in range(prompt, len(ids))]
        logits = np.concatenate(rows)
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def answer(self, encoder_feed, length=24):
        ids = np.array([START_TOKEN] * 2)
        while len(ids) < length:
            ids = np.append(ids, self.log_probabilities(ids, encoder_feed)[-1].argmax())
        return ids


def divergence(original, result, windows=8, **how):
    """The mean KL divergence of the next token, on samples that no job has seen."""
    exact, rounded = Decoder(original), Decoder(result, **how)
    takes_tokens = exact.encoder and exact.encoder.get_inputs()[0].name == "input_ids"
    feeds = encoder_inputs(windows, takes_tokens, seed=99) if exact.encoder else [None] * windows
    nats = []
    for feed, ids in zip(feeds, tokens(windows, seed=99), strict=True):
        ids = exact.answer(feed) if feed else ids
        wanted, got = (decoder.log_probabilities(ids, feed) for decoder in (exact, rounded))
        nats.append((np.exp(wanted) * (wanted - got)).sum(axis=1).mean())
    return float(np.mean(nats))


def nearest_four_bits(_, matrix):
    """The plain reference: asymmetric blocks of 32, each weight rounded to the nearest."""
    rounded = []
    for block in np.split(matrix, range(32, matrix.shape[1], 32), axis=1):
        low, high = np.minimum(block.min(1, keepdims=True), 0), np.maximum(block.max(1, keepdims=True), 0)
        step = (high - low) / 15
        zero = np.round(-low / step)
        rounded.append((np.clip(np.round(block / step) + zero, 0, 15) - zero) * step)
    return np.concatenate(rounded, axis=1)


def model_bytes(folder):
    return sum(file.stat().st_size for file in Path(folder).glob("*.onnx*"))


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
