"""The report as text. A test keeps it the same as quantctl's."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from quantd._text import enum_word, printable
from quantd.v1 import options_pb2, report_pb2
from quantd.v1.report_pb2 import LayerReport, Report

_MOST_LINES = 8
_MOST_OPERATORS = 5
_MOST_UNFUSED = 6
_WORST_LAYERS = 3
_WIDTH = 84
_SOURCE_NOTES = {
    report_pb2.EVALUATION_SOURCE_HELD_OUT: " (held out)",
    report_pb2.EVALUATION_SOURCE_CALIBRATION: " (the same ones: too few to hold any out)",
    report_pb2.EVALUATION_SOURCE_RANDOM: " (random: they show that the model runs, not how well)",
}


def summary(report: Report) -> str:
    sections: dict[str, Sequence[str]] = {
        "Passed" if report.verdict.passed else "FAILED": [report.verdict.summary],
        "Try next": report.verdict.advice,
        "Outputs": _outputs(report),
        "Top-1": _accuracy(report),
        "Tolerance": _tolerance(report),
        "Size": _size(report.sizes),
        "Latency": _latency(report),
        "Layers": _layer_counts(report),
        "Weights only": _reasons(report, options_pb2.PRECISION_WEIGHTS_ONLY),
        "Float": _reasons(report, options_pb2.PRECISION_FLOAT),
        "Not fused": _unfused(report),
        "Worst layers": [_own_error(layer) for layer in _lowest(report, "own_sqnr_db")],
        "Sensitivity": [_sensitivity(layer) for layer in _lowest(report, "sqnr_db_if_alone")],
        "Samples": _samples(report),
        "Time": _times(report),
        "Warnings": report.warnings,
    }
    return "\n".join(
        f"{'' if index else heading:14}{printable(line)}"
        for heading, lines in sections.items()
        for index, line in enumerate(lines)
    )


def stage_name(stage: int) -> str:
    return enum_word(report_pb2.DESCRIPTOR.enum_types_by_name["Stage"], stage)


def _shortened(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"and {len(lines) - most + 1} more"]


def _wrapped(items: list[str]) -> list[str]:
    lines = items[:1]
    for item in items[1:]:
        lines[-1] += ","
        if len(lines[-1]) + len(item) >= _WIDTH:
            lines.append(item)
        else:
            lines[-1] += f" {item}"
    return lines


def _outputs(report: Report) -> list[str]:
    outputs = list(report.outputs)
    if len(outputs) > _MOST_LINES:
        outputs.sort(key=lambda output: output.sqnr_db)
    lines = [
        f"{output.name}: SQNR {output.sqnr_db:.1f} dB, cosine {output.cosine:.4f}, "
        f"largest error {output.max_abs_error:.3g}"
        + (f", top-1 agreement {output.top1_agreement:.1%}" if output.HasField("top1_agreement") else "")
        for output in outputs
    ]
    return _shortened(lines, _MOST_LINES)


def _accuracy(report: Report) -> list[str]:
    if not report.HasField("accuracy"):
        return []
    before, after = report.accuracy.float_top1, report.accuracy.quantized_top1
    change = f"{before:.1%} -> {after:.1%} ({100 * (after - before):+.1f} points)"
    return [f"{change} on {report.accuracy.labelled_samples} labelled samples"]


def _tolerance(report: Report) -> list[str]:
    tolerance, options = report.tolerance, report.options
    if not tolerance.tensors:
        return []
    is_required = any(map(options.HasField, ("atol", "rtol", "err_rate"))) and options.err_rate >= 0
    return [
        f"{tolerance.passed_tensors} of {tolerance.tensors} output tensors within "
        f"atol {tolerance.atol:g} and rtol {tolerance.rtol:g}{'' if is_required else ' (not required)'}"
    ]


def _byte_size(count: int) -> str:
    if count >= 10**9:
        return f"{count / 1e9:.2f} GB"
    if count >= 10**6:
        return f"{count / 1e6:.1f} MB"
    return f"{count / 1e3:.1f} kB" if count >= 1000 else f"{count} B"


def _size(sizes: report_pb2.Sizes) -> list[str]:
    before, after = sizes.float_bytes, sizes.quantized_bytes
    return [f"{_byte_size(before)} -> {_byte_size(after)} ({100 * after / before:.0f}%)"] if before else []


def _latency(report: Report) -> list[str]:
    before, after = report.latency.float_ms, report.latency.quantized_ms
    if before <= 0 or after <= 0:
        return []
    gain = f"{after / before:.2f}x SLOWER" if before < after else f"{before / after:.2f}x faster"
    cpu = report.environment.cpu_name or "the server's CPU"
    return [f"{before:.4g} ms -> {after:.4g} ms ({gain}) on one thread of {cpu}"]


def _precision(layer: LayerReport) -> str:
    inputs, weights = layer.input_bits, layer.weight_bits
    if layer.precision == options_pb2.PRECISION_INTEGER:
        if inputs and weights and inputs != weights:
            return f"int{inputs} with {weights}-bit weights"
        return f"int{inputs or weights}" if inputs or weights else "integer"
    if layer.precision == options_pb2.PRECISION_WEIGHTS_ONLY:
        return f"with {weights}-bit weights only" if weights else "with integer weights only"
    return "already quantized" if layer.precision == options_pb2.PRECISION_PREQUANTIZED else "float"


def _layer_counts(report: Report) -> list[str]:
    counts = Counter((-layer.precision, _precision(layer)) for layer in report.layers)
    return _wrapped([f"{count} {words}" for (_, words), count in sorted(counts.items())])


def _name(layer: LayerReport) -> str:
    return f"{layer.name} ({layer.op_type})"


def _reasons(report: Report, precision: int) -> list[str]:
    """A line for each reason that layers have this precision, the commonest first."""
    groups = defaultdict(list)
    for layer in report.layers:
        if layer.precision == precision:
            groups[layer.reason].append(layer)
    lines = []
    for reason, layers in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
        counts = sorted(Counter(layer.op_type for layer in layers).items())
        operators = ", ".join(_shortened([f"{count} {name}" for name, count in counts], _MOST_OPERATORS))
        lines.append((_name(layers[0]) if len(layers) == 1 else operators) + (f": {reason}" if reason else ""))
    return _shortened(lines, _MOST_LINES)


def _unfused(report: Report) -> list[str]:
    names = [_name(layer) for layer in report.layers if layer.HasField("runtime_fused") and not layer.runtime_fused]
    heading = f"ONNX Runtime computes {len(names)} of the integer layers in float:"
    return [heading, *_wrapped(_shortened(names, _MOST_UNFUSED))] if names else []


def _lowest(report: Report, figure: str) -> list[LayerReport]:
    layers = [layer for layer in report.layers if layer.HasField(figure)]
    return sorted(layers, key=lambda layer: getattr(layer, figure))[:_WORST_LAYERS]


def _own_error(layer: LayerReport) -> str:
    line = f"{_name(layer)}: {layer.own_sqnr_db:.1f} dB on its own"
    if layer.precision in (options_pb2.PRECISION_FLOAT, options_pb2.PRECISION_WEIGHTS_ONLY):
        line += f" (now {_precision(layer)})"
    return line + (f", {layer.clipped_share:.1%} clipped" if layer.clipped_share >= 0.001 else "")


def _sensitivity(layer: LayerReport) -> str:
    line = f"{_name(layer)}: the output has {layer.sqnr_db_if_alone:.1f} dB if only it is quantized"
    return line + (f", {layer.sqnr_db_if_float:.1f} dB if only it is not" if layer.HasField("sqnr_db_if_float") else "")


def _samples(report: Report) -> list[str]:
    samples = report.samples
    line = f"{samples.calibration} to calibrate, " if samples.calibration else ""
    line += f"{samples.evaluation} to evaluate{_SOURCE_NOTES.get(samples.evaluation_source, '')}"
    return [line, report.exact_evaluation] if report.exact_evaluation else [line]


def _times(report: Report) -> list[str]:
    if not report.stages:
        return []
    slow = ", ".join(f"{stage_name(each.stage)} {each.seconds:.1f}" for each in report.stages if each.seconds >= 0.05)
    return [f"{sum(each.seconds for each in report.stages):.1f} s" + (f": {slow}" if slow else "")]
