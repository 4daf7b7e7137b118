import { showCell } from "./cell.js";
import { data } from "./data.js";
import { showEmbeddings } from "./embeddings.js";
import { showFading, showSpans } from "./fading.js";
import { showGates } from "./gates.js";
import { showGradients } from "./gradients.js";
import { showHeatmap } from "./heatmap.js";
import { showPredictions } from "./predictions.js";
import { showSaliency } from "./saliency.js";
import { showSpan } from "./span.js";
import { choose } from "./state.js";
import { showToolbar } from "./toolbar.js";
import { showTraining } from "./training.js";
import { showUnrolled } from "./unrolled.js";

// Where the answer is given, if that is at the end; or else where there is something to remember.
const answersAtEnd = ["classes", "estimates"].includes(data.predictions.kind);
const opening = ({ tokens }) =>
  answersAtEnd ? tokens.length - 1 : Math.min(40, Math.floor(tokens.length / 2));
choose({ places: data.inputs.map(opening) });

showToolbar();
showCell();
showUnrolled();
showGates();
showHeatmap();
showSpan();
showSaliency();
showFading();
showSpans();
showGradients();
showPredictions();
showEmbeddings();
showTraining();
document.body.classList.add("ready");
