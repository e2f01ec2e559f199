"""Each family's way to reason, from its template to the answer, on models that follow a script."""

import numpy as np
import pytest

from beamchat.chat.engine.request import Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.prompt.prompter import Prompter
from beamchat.chat.search import start_search
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.checkpoint.ollama_templates import family_template
from support.toy import drive
from support.vocabularies import MARKERS_OF, with_markers, write_gguf

HI = [{"role": "user", "content": "hi"}]
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
# What a model writes before its reasoning, between that and its answer, and at the end.
WRITTEN = {
    "gemma4": ("<|channel>thought\n", "<channel|>", "<turn|>"),
    "mistral": ("[THINK]", "[/THINK]", "</s>"),
    "harmony": ("", FINAL, "<|return|>"),
}


@pytest.fixture(scope="module")
def tasks_of(tmp_path_factory):
    def tasks(family):
        folder, keys = tmp_path_factory.mktemp(family), with_markers(*MARKERS_OF[family].split())
        keys["tokenizer.ggml.eos_token_id"] = keys["tokenizer.ggml.tokens"].index(
            WRITTEN[family][2]
        )
        checkpoint = find_checkpoint(str(write_gguf(folder / "vocabulary.gguf", keys)))
        (folder / "template").write_text(family_template(b"", checkpoint.metadata).jinja)
        return Tasks(Prompter(checkpoint.tokenizer(), checkpoint, str(folder / "template")), None)

    return {family: tasks(family) for family in WRITTEN}


def run(tasks, *texts, **options):
    """The model says one of `texts`, the first if it can, and otherwise ends its turn."""
    task = tasks.task(Request(HI, SearchOptions.of({"max_new_tokens": 80} | options)))
    tokenizer = task.tokenizer

    def model(answer):
        logits = np.full(tokenizer.size, -30.0)
        logits[tokenizer.eos_id] = -20
        for rank, ids in reversed(list(enumerate(map(tokenizer.encode_marked, texts)))):
            if ids[: len(answer)] == list(answer) != ids:
                logits[ids[len(answer)]] = -rank
        return logits

    return drive(start_search(task), model).answers


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("family", WRITTEN)
def test_the_reasoning_is_set_apart(tasks_of, family, beams):
    start, between, end = WRITTEN[family]
    [answer] = run(tasks_of[family], f"{start}Hm, so{between}Four.{end}", beams=beams)
    assert (answer.reasoning, answer.text, answer.finish_reason) == ("Hm, so", "Four.", "stop")


@pytest.mark.parametrize("family", WRITTEN)
def test_a_spent_budget_leads_to_the_answer(tasks_of, family):
    start, between, end = WRITTEN[family]
    budget = len(tasks_of[family].prompter.tokenizer.encode("\nHm" if "\n" in start else "Hm"))
    texts = f"{start}Hm, so", f"{start}Hm\n{between}Four.{end}"
    [answer] = run(tasks_of[family], *texts, think_budget=budget, beams=1)
    assert (answer.reasoning, answer.text) == ("Hm", "Four.")


@pytest.mark.parametrize("family", ["gemma4", "mistral"])
def test_no_runner_up_opens_a_block_that_the_best_did_not(tasks_of, family):
    start, between, end = WRITTEN[family]
    answers = run(tasks_of[family], f"Four.{end}", f"{start}Hm{between}Five.{end}", top=2)
    assert answers[0].text == "Four." and not any("Hm" in answer.text for answer in answers)


def test_gpt_oss_is_led_to_its_final_channel_where_any_message_ends_the_answer(tasks_of):
    other = FINAL.replace("final", "commentary")
    [answer] = run(tasks_of["harmony"], f"Hm{other}Five.", f"Hm{FINAL}Four.{FINAL}More")
    assert (answer.reasoning, answer.text, answer.finish_reason) == ("Hm", "Four.", "stop")


def test_gpt_oss_without_reasoning_begins_in_its_final_channel(tasks_of):
    tasks = tasks_of["harmony"]
    task = tasks.task(Request(HI, SearchOptions.of({"choice": ["a", "b"]})))
    final = task.tokenizer.encode_marked(FINAL)
    assert (task.reasoning, task.prompt_ids[-len(final) :]) == (None, final)


def test_gemma4_is_asked_to_reason_in_its_system_turn(tasks_of):
    prompter = tasks_of["gemma4"].prompter
    expected = "<|turn>system\n<|think|>\n<turn|>\n<|turn>user\nhi<turn|>\n<|turn>model\n"
    assert prompter.prompt(HI, think=True).ids == prompter.tokenizer.encode_marked(expected)
