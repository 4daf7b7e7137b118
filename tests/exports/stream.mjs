// Run a stateful export in onnxruntime-web, a step at a time. It reads a job, and prints the outputs.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const ort = createRequire(import.meta.url)("onnxruntime-web");
ort.env.wasm.numThreads = 1;

async function stream({ path, states, steps }) {
  const session = await ort.InferenceSession.create(readFileSync(path));
  const feed = {};
  for (const { input, shape, start } of states) {
    const values = new Float32Array(shape[0] * shape[2]).fill(start);
    feed[input] = new ort.Tensor("float32", values, shape);
  }
  const outputs = [];
  for (const step of steps) {
    feed.x = Array.isArray(step)
      ? new ort.Tensor("float32", step, [1, 1, step.length])
      : new ort.Tensor("int64", [BigInt(step)], [1, 1]);
    const results = await session.run(feed);
    for (const { input, output } of states) feed[input] = results[output];
    outputs.push(Array.from(results.outputs.data));
  }
  return outputs;
}

const results = [];
for (const job of JSON.parse(readFileSync(0, "utf8"))) results.push(await stream(job));
console.log(JSON.stringify(results));
