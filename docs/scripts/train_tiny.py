"""Train a tiny chat model and its tokenizer from nothing, then talk to it.

python docs/scripts/train_tiny.py ["A question" ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from beamchat import Chatbot

DIALOGUES = Path(__file__).parents[2] / "data" / "dialogues.jsonl"
QUESTIONS = ["Who are you?", "What is beam search?", "What is the capital of Peru?"]
VOCABULARY, WIDTH, HEADS, LAYERS = 600, 64, 4, 2
STEPS, BATCH = 200, 16
UNSCORED = -100  # the target that cross_entropy skips


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x, start, cache):
        # Each is [rows, heads, tokens, head size].
        queries, keys, values = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        end = start + x.shape[1]
        if cache:
            cache["keys"][:, :, start:end] = keys
            cache["values"][:, :, start:end] = values
            keys, values = cache["keys"][:, :, :end], cache["values"][:, :, :end]
        # A prompt needs the causal mask. A later token comes alone, and may see everything.
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=start == 0)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Tiny(nn.Module):
    """An ordinary transformer. `context` and the last three methods are all that beamchat uses."""

    context = 64

    def __init__(self):
        super().__init__()
        self.embeddings = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(self.context, WIDTH)
        self.dropout = nn.Dropout(0.05)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, tokens, start=0, cache=(None,) * LAYERS):
        positions = self.positions.weight[start : start + tokens.shape[1]]
        x = self.dropout(self.embeddings(tokens) + positions)
        for block, its_cache in zip(self.blocks, cache, strict=True):
            x = block(x, start, its_cache)
        return self.head(x)

    def init_cache(self, rows, length):
        shape = rows, HEADS, length, WIDTH // HEADS
        zeros = self.positions.weight.new_zeros  # of the weights' type, on their device
        return [{"keys": zeros(shape), "values": zeros(shape)} for _ in self.blocks]

    def prefill(self, tokens, cache):
        return self(tokens, 0, cache)[:, -1]

    def decode_step(self, tokens, position, cache):
        return self(tokens[:, None], position, cache)[:, -1]


def train_tokenizer(dialogues, file):
    texts = [message["content"] for dialogue in dialogues for message in dialogue]
    with file.open("wb") as writer:
        SentencePieceTrainer.train(
            # chatml-compact lower-cases the user's text, so both spellings are worth learning.
            sentence_iterator=iter(texts + [text.lower() for text in texts]),
            model_writer=writer,
            model_type="bpe",
            vocab_size=VOCABULARY,
            bos_piece="[BOS]",
            control_symbols=["<|im_start|>", "<|im_end|>"],
            user_defined_symbols=["user\n", "model\n"],  # each turn's heading is one token
            character_coverage=1.0,
            normalization_rule_name="identity",  # the default turns line breaks into spaces
            remove_extra_whitespaces=False,
            add_dummy_prefix=False,
            minloglevel=2,
        )
    return SentencePieceProcessor(str(file))


def examples(dialogues, bot, tokenizer):
    """Inputs and targets for each answer. The prompt is the very one that the bot will make."""
    for dialogue in dialogues:
        for turn in range(1, len(dialogue), 2):
            prompt = bot.tokenize(dialogue[:turn])
            answer = [*tokenizer.encode(dialogue[turn]["content"]), tokenizer["<|im_end|>"]]
            targets = [UNSCORED] * (len(prompt) - 1) + answer
            yield torch.tensor(prompt + answer[:-1]), torch.tensor(targets)


def train(model, examples):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(1, STEPS + 1):
        batch = [examples[index] for index in torch.randperm(len(examples))[:BATCH]]
        inputs, targets = zip(*batch, strict=True)
        logits = model(pad_sequence(inputs, batch_first=True))
        targets = pad_sequence(targets, batch_first=True, padding_value=UNSCORED)
        loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", file=sys.stderr)


def main(questions):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the tensors are too small to be worth sharing out
    lines = DIALOGUES.read_text(encoding="utf-8").splitlines()
    dialogues = [json.loads(line)["messages"] for line in lines]

    model = Tiny()
    with tempfile.TemporaryDirectory() as folder:
        tokenizer_file = Path(folder, "tiny.model")
        tokenizer = train_tokenizer(dialogues, tokenizer_file)
        bot = Chatbot(model, tokenizer_file, chat_template="chatml-compact")
    train(model, list(examples(dialogues, bot, tokenizer)))

    for question in questions:
        print(f"> {question}")
        print(bot.generate(question, beams=4).answers[0].text)


if __name__ == "__main__":
    main(sys.argv[1:] or QUESTIONS)
