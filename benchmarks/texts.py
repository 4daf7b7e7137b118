"""The default text classifier, beside scikit-learn's TF-IDF with a linear SVM.

    python benchmarks/texts.py DATA [SET ...] [--all] [--embeddings NAME_OR_PATH]

DATA has the folders suite/texts and classify. A score is the accuracy on the test file, in percent,
or the micro F1 where a text has several labels. Times are CPU seconds of fitting.
"""

import argparse
import time
from pathlib import Path

from measuring import hardware, table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC
from task_data import CLASSES

from greycells import Classifier
from greycells.readers.labelled import read_examples

QUICK = ("banking77_10", "nlupp_banking", "yoruba_news")
SETS = (*QUICK, "banking77_35", "tweet_emotion", "trec", "sst2")


def files(folder, name):
    if name in CLASSES:
        return [folder / "classify" / file for file in CLASSES[name]]
    return [next(folder.glob(f"suite/texts/{name}_{part}.*")) for part in ("train", "test")]


def peer(multilabel):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    svm = LinearSVC(random_state=0)
    return make_pipeline(
        make_union(words, characters), OneVsRestClassifier(svm) if multilabel else svm
    )


def measured(model, train, test):
    """With one label for each text, the micro F1 is the accuracy."""
    start = time.process_time()
    model.fit(*train)
    seconds = time.process_time() - start
    score = f1_score(test[1], model.predict(test[0]), average="micro")
    return f"{100 * score:.1f}", f"{seconds:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", help=", ".join(SETS))
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--embeddings")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()

    print(hardware())
    row = table("data set".rjust(13), "greycells", "seconds", "steps", "TF-IDF + SVM", "seconds")
    for name in given.sets or (SETS if given.all else QUICK):
        parts = [read_examples(file) for file in files(given.data, name)]
        pairs, multilabel = [part.pair for part in parts], parts[0].multilabel
        if multilabel:
            binarizer = MultiLabelBinarizer().fit(parts[0].labels + parts[1].labels)
            pairs = [(texts, binarizer.transform(labels)) for texts, labels in pairs]
        model = Classifier(embeddings=given.embeddings, seed=given.seed, threads=given.threads)
        ours = measured(model, *pairs)
        row(name, *ours, model.record_.steps, *measured(peer(multilabel), *pairs))


if __name__ == "__main__":
    main()
