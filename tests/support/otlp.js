// Checks OTLP JSON against the code that OpenTelemetry generates from its protobuf definitions.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const { collector } = require(
  require.resolve("@opentelemetry/otlp-transformer").replace("index.js", "generated/root.js"),
).opentelemetry.proto;
const TYPES = {
  trace: collector.trace.v1.ExportTraceServiceRequest,
  metrics: collector.metrics.v1.ExportMetricsServiceRequest,
};

/** OTLP's JSON has ids in hexadecimal, where protobuf's has base64. */
const recode = (from, to) => (name, value) =>
  /(trace|span)Id$/i.test(name) ? Buffer.from(value, from).toString(to) : value;

/** Fails if a field is unknown or of the wrong type, since it would not survive the wire format. */
export function decodeOtlp(signal, body) {
  const type = TYPES[signal];
  const wire = type.encode(type.fromObject(JSON.parse(body, recode("hex", "base64")))).finish();
  const decoded = type.toObject(type.decode(wire), { longs: String, bytes: String, defaults: true });
  const received = JSON.parse(JSON.stringify(decoded), recode("base64", "hex"));
  assert.partialDeepStrictEqual(received, JSON.parse(body));
  return received;
}
