"""Learn one sentence from its windows, and write it back from the first of them."""

from greycells import LanguageModel

SENTENCE = "It is the brain, the little grey cells on which one must rely"
WINDOW = 15

symbols = sorted(set(SENTENCE.lower()))
letters = [symbol for symbol in symbols if symbol.isalpha()]
print(f"{len(letters)} letters ({' '.join(letters)}), {len(symbols)} symbols")
for start in range(3):
    print(f'"{SENTENCE[start : start + WINDOW]}" -> "{SENTENCE[start + 1 : start + WINDOW + 1]}"')

model = LanguageModel(cell="gru_classic", window=WINDOW, stride=1, seed=0).fit(SENTENCE)
print(model.generate(SENTENCE[:WINDOW], length=len(SENTENCE) - WINDOW, temperature=0))
