"""/beams and /why on an answer that has a conclusion, with a toy model for an engine."""

from dataclasses import replace
from types import SimpleNamespace

from beamchat.chat.conversation.chat import Chat
from beamchat.chat.search import Task, start_search
from support import toy
from support.screen import result_of


class ToyEngine:
    name, context, options = "toy", None, SimpleNamespace(kv_budget=None)

    def __init__(self, texts, conclusions):
        self.model, self.searches = toy.Speaker(texts, conclusions), []

    def answer(self, request):
        table, last = self.model.tokenizer, request.prompt[-1]["content"]
        begun = tuple(table.encode_fragment(last)) if request.continue_answer else ()
        search = start_search(Task(request.options, (), table.end_ids, table))
        answers = toy.drive(search, lambda tokens: self.model(begun + tokens)).answers
        return replace(result_of(), answers=answers, votes=getattr(search, "votes", None))

    def events(self, request):
        self.searches.append(request.options)
        yield self.answer(request)


def answered(texts, conclusions):
    engine = ToyEngine(texts, conclusions)
    chat = Chat(lambda: engine, {"beams": 8}, print)
    chat.say("The capital?", next)
    return chat, engine


def test_beams_lists_one_answer_for_each_other_conclusion_and_why_shares_its_vote():
    texts = {"It is Canberra": 0.36, "Canberra": 0.3, "Sydney": 0.34}
    chat, engine = answered(texts, {text: text.split()[-1] for text in texts})
    listing = chat.runners_up(next)
    assert [each.text for each in listing.alternatives] == ["It is Canberra", "Sydney"]
    assert set(listing.substance.votes) == {"Canberra", "Sydney"}
    chat.pick(2, next)
    assert chat.substance(next).conclusion == "Sydney"
    assert [options.vote for options in engine.searches] == [False, True]


def test_an_open_ended_answer_costs_no_vote():
    chat, engine = answered({"roses": 0.5, "violets": 0.5}, {})
    assert chat.substance(next) is None
    assert len(chat.runners_up(next).alternatives) == 2
    assert not any(options.vote for options in engine.searches)
