import { showCell } from "./cell.js";
import { data } from "./data.js";
import { showEmbeddings } from "./embeddings.js";
import { showFading, showSpans } from "./fading.js";
import { showGates } from "./gates.js";
import { showGradients } from "./gradients.js";
import { showHeatmap } from "./heatmap.js";
import { showMatrices } from "./matrices.js";
import { showPredictions } from "./predictions.js";
import { showSaliency } from "./saliency.js";
import { showSpan } from "./span.js";
import { choose } from "./state.js";
import { showToolbar } from "./toolbar.js";
import { showTraining } from "./training.js";
import { showUnrolled } from "./unrolled.js";

// At the end of an input, if that is where the answer is given or if no layer reads it step by
// step; or else some way in, where there is already something to remember.
const answersAtEnd = ["classes", "estimates"].includes(data.predictions.kind);
const opening = ({ tokens }, index) =>
  answersAtEnd || !data.traces.some(({ input }) => input === index)
    ? tokens.length - 1
    : Math.min(40, Math.floor(tokens.length / 2));
choose({ places: data.inputs.map(opening) });

showToolbar();
showCell();
showUnrolled();
showGates();
showHeatmap();
showMatrices();
showSpan();
showSaliency();
showFading();
showSpans();
showGradients();
showPredictions();
showEmbeddings();
showTraining();
document.body.classList.add("ready");
