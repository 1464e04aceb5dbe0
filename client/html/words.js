// Figures as people read them. Protobuf's JSON writes NaN and the infinities as
// strings, hence Number().

const minus = (text) => text.replace(/^-/, "−");
const whole = (count) => Number(count).toLocaleString("en");
const fixed = (value, digits) => minus(Number(value).toFixed(digits));
const decibels = (value) => (value >= 200 ? "exact" : `${fixed(value, 1)} dB`);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const counted = (count, noun) => `${whole(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

function rounded(value) {
  const number = Number(Number(value).toPrecision(3));
  const size = Math.abs(number);
  return minus(size >= 1e6 || (size > 0 && size < 1e-3) ? number.toExponential() : String(number));
}

function percent(share) {
  if (share > 0 && share < 0.0001) return "<0.01%";
  return `${fixed(100 * share, share > 0 && share < 0.01 ? 2 : 1)}%`.replace(".0%", "%");
}

function bytes(count) {
  const power = clamp(Math.floor(Math.log10(count) / 3), 0, 3);
  return `${fixed(count / 1000 ** power, power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

// "x86_vnni" from ("TARGET_X86_VNNI", "target").
const enumWord = (value, type) => String(value).toLowerCase().replace(`${type}_`, "");

function precisionWords({ precision, input_bits: inputs, weight_bits: weights, float8 }) {
  if (float8) return "float8";
  if (precision === "PRECISION_FLOAT16") return "float16";
  if (precision === "PRECISION_WEIGHTS_ONLY") return weights ? `${weights}-bit weights only` : "weights only";
  if (precision === "PRECISION_PREQUANTIZED") return "already quantized";
  if (precision !== "PRECISION_INTEGER") return "float";
  if (inputs && weights && inputs !== weights) return `int${inputs}, ${weights}-bit weights`;
  return inputs || weights ? `int${inputs || weights}` : "integer";
}

// As --config takes them.
function optionText(key, value) {
  if (key === "max_size") return value;
  if (typeof value === "string") return enumWord(value, key.startsWith("dtype") ? "data_type" : key);
  return JSON.stringify(value.values ?? value);
}
