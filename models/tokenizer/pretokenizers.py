"""The well-known ways to split a text for byte-level BPE, for files that only name theirs."""

from typing import Any, NamedTuple

from beamchat.models.tokenizer.pipeline import GPT2_WORDS


class PreTokenizer(NamedTuple):
    patterns: tuple[str, ...]  # each splits the words of the one before
    ignore_merges: bool = False
    adds_bos: bool = False  # this and `nfc` hold unless the file says otherwise
    nfc: bool = False
    gpt2_words: bool = False  # GPT-2's pattern follows the others

    def spec(self, ids: dict[str, int], merges: list[str], spaced: bool = False) -> dict[str, Any]:
        """As a tokenizer.json would have it."""
        stages: list[dict[str, Any]] = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
            for pattern in self.patterns
        ]
        stages += [{"type": "ByteLevel", "add_prefix_space": spaced, "use_regex": self.gpt2_words}]
        return {
            "normalizer": {"type": "NFC"} if self.nfc else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
            "model": {"vocab": ids, "merges": merges, "ignore_merges": self.ignore_merges},
        }


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_LINE_END, _EASTERN = r"[\r\n]", r"[\u0800-\u9fa5\uac00-\ud7ff]+"
# DeepSeek lists the letters that have a case, but for some of Armenian, Georgian and mathematics.
_CASED = r"(?:(?![\u0560-\u0588\u10c7-\u10ff\u2d00-\u2d2d\U0001d400-\U0001d7cb])\p{LC})"
_MARKS = r"[!-/:-~！-／：-～‘-‟、。]"


def _cl100k(digits: str, letter: str = r"\p{L}") -> tuple[str]:
    return (
        rf"{_CONTRACTION}|{_LEAD}[{letter}]+|{digits}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}",
    )


def _o200k(digits: str, suffix: str = "") -> tuple[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


# By the names in a GGUF file's tokenizer.ggml.pre.
PRE_TOKENIZERS = {
    name: pre_tokenizer
    for names, pre_tokenizer in {
        "gpt-2 phi-2": PreTokenizer((), gpt2_words=True),
        "smollm starcoder refact": PreTokenizer((_DIGIT,), gpt2_words=True),
        "dbrx": PreTokenizer(_cl100k(_THREE_DIGITS)),
        "smaug-bpe": PreTokenizer(_cl100k(_THREE_DIGITS), ignore_merges=True),
        "llama-bpe llama3 llama-v3 lfm2 falcon3": PreTokenizer(_cl100k(_THREE_DIGITS), True, True),
        "qwen2 deepseek-r1-qwen": PreTokenizer(_cl100k(_DIGIT), nfc=True),
        "qwen35": PreTokenizer(_cl100k(_DIGIT, r"\p{L}\p{M}")),
        "gpt-4o": PreTokenizer(_o200k(_THREE_DIGITS, f"{_CONTRACTION}?")),
        "tekken pixtral": PreTokenizer(_o200k(_DIGIT), ignore_merges=True, adds_bos=True),
        "deepseek-coder": PreTokenizer((_LINE_END, r"\s?\p{L}+", r"\s?\p{P}+", _EASTERN, _DIGIT)),
        "deepseek-llm": PreTokenizer(
            (_LINE_END, rf"\s?{_CASED}+", rf"\s?{_MARKS}+", r"\s+$", _EASTERN, r"\p{N}+")
        ),
        "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9]{3}")),
    }.items()
    for name in names.split()
}
