import { showCell } from "./cell.js";
import { showEmbeddings } from "./embeddings.js";
import { showFading, showSpans } from "./fading.js";
import { showGates } from "./gates.js";
import { showGradients } from "./gradients.js";
import { showHeatmap } from "./heatmap.js";
import { showInfluence } from "./influence.js";
import { showPredictions } from "./predictions.js";
import { showSpan } from "./span.js";
import { choose, state } from "./state.js";
import { showToolbar } from "./toolbar.js";
import { showTraining } from "./training.js";
import { showUnrolled } from "./unrolled.js";

// Some way in, where there is already something to remember.
choose({ step: Math.min(40, Math.floor(state.signal.steps / 2)) });

showToolbar();
showCell();
showUnrolled();
showGates();
showHeatmap();
showSpan();
showInfluence();
showFading();
showSpans();
showGradients();
showPredictions();
showEmbeddings();
showTraining();
document.body.classList.add("ready");
