"""Classes that call a fast tokenizer for each sample."""

import croupier
import pytest
import torch
import transformers
from handwritten import assert_path, batches_of, dataset_with
from oracle import assert_matches_torch, run_python
from tokenizing import NAMES, pretrained

TEXTS = ["A short one.", "", "Ünïcode, 漢字 and 🙂", "word " * 40, "<new> [SEP] x", " ", "a\nb"]
OTHERS = ["Why?", "b", "", "another " * 30, "<new>", "z", "Some more words here."]
FIXED = "padding='max_length', truncation=True, max_length=16"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


def tokenising(body, tokenizer, texts=TEXTS):
    tokenizer.add_tokens(["<new>"])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dataset_with(body, tok=tokenizer, texts=texts, others=OTHERS)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", NAMES)
def test_real_tokenizers(name, side):
    tokenizer = pretrained(name, padding_side=side, truncation_side=side)
    for body in (
        f"e = self.tok(self.texts[i], {FIXED}, return_tensors='pt')\n"
        "return {key: value.squeeze(0) for key, value in e.items()}, self.labels[i]",
        f"e = self.tok(self.texts[i], self.others[i], {FIXED}, return_token_type_ids=True)\n"
        "return torch.tensor(e['input_ids']), torch.tensor(e.token_type_ids)",
        f"return self.tok(self.texts[i].lower(), {FIXED}, return_tensors='np',\n"
        "                 add_special_tokens=False, return_special_tokens_mask=True)",
        f"return torch.tensor(self.tok.encode(self.texts[i] + self.others[i], {FIXED}))",
    ):
        assert_path(tokenising(body, tokenizer), True, nests=False)


@pytest.mark.parametrize("name", NAMES)
def test_rows_that_a_collator_pads(name):
    body = "e = self.tok(self.texts[i], truncation=True, max_length=9)\ne['label'] = i\nreturn e"
    dataset = tokenising(body, tokenizer := pretrained(name))
    collator = transformers.DataCollatorWithPadding(tokenizer)
    # GPT-2 gives no token for an empty text, and that batch is made sample by sample.
    assert assert_path(dataset, None if name == "gpt2" else True, collate_fn=collator)


@pytest.mark.parametrize("text", ["self.texts[i]", "[self.texts[i]] * 2"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_pass_leaves_in_the_backend_what_torchs_does(text, workers):
    """`save_pretrained` stores it."""
    body = f"return self.tok({text}, {FIXED}, return_tensors='pt')['input_ids'].cumsum(1)"
    left = []
    for data in (croupier, torch.utils.data):
        dataset = tokenising(body, tokenizer := pretrained("bert"))
        list(data.DataLoader(dataset, 2, num_workers=workers))
        left.append((tokenizer.backend_tokenizer.padding, tokenizer.backend_tokenizer.truncation))
    assert left[0] == left[1]


class Counting:
    """Stands in front of a backend."""

    def __init__(self, backend):
        vars(self).update(backend=backend, batches=[])

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def __setattr__(self, name, value):
        setattr(self.backend, name, value)

    def encode_batch_fast(self, texts, **options):
        self.batches.append(len(texts))
        return self.backend.encode_batch_fast(texts, **options)


def test_equal_calls_are_one_call_for_the_batch():
    call = f"self.tok(self.texts[i], {FIXED}, return_tensors='pt')"
    dataset = tokenising(
        f"return {call}['input_ids'], {call}['attention_mask']", pretrained("bert")
    )
    assert_path(dataset, True)
    dataset.tok._tokenizer = counting = Counting(dataset.tok.backend_tokenizer)
    list(croupier.DataLoader(dataset, 4))
    assert counting.batches == [4, 3]


@pytest.mark.parametrize(("extra", "is_pure"), [("", True), ("{{ strftime_now('%Y') }}", False)])
def test_a_chat_template(extra, is_pure):
    body = (
        "chat = [{'role': 'user', 'content': self.texts[i]}]\n"
        "text = self.tok.apply_chat_template(chat, tokenize=False)\n"
        f"return self.tok(text, {FIXED}, return_tensors='pt')['input_ids']"
    )
    assert_path(tokenising(body, pretrained("gpt2", chat_template=TEMPLATE + extra)), is_pure)


@pytest.mark.parametrize(
    "call",
    [
        f"self.tok(self.texts[i], {FIXED}, return_offsets_mapping=True)['offset_mapping']",
        f"self.tok(self.texts[i].split(), {FIXED}, is_split_into_words=True)['input_ids']",
        f"self.tok([self.texts[i], self.others[i]], {FIXED})['input_ids']",
        f"self.tok(self.texts[i], {FIXED}).word_ids()[1] or 0",
        "self.tok(self.texts[i], return_tensors='pt')['input_ids'][0, :2]",
        "self.tok(self.texts[i], padding='max_length', max_length=8)['input_ids']",
        "self.tok(self.texts[i], self.others[i], truncation='only_first', max_length=8)",
        "len(self.tok.tokenize(self.texts[i])) + self.tok.pad_token_id",
    ],
)
def test_other_calls_give_the_tokenizers_result_or_error(call):
    assert_path(tokenising(f"return {call}", pretrained("bert")), None)


def test_a_text_that_is_missing():
    body = f"return self.tok(self.texts[i], {FIXED})"
    assert_path(tokenising(body, pretrained("bert"), [*TEXTS[:4], None, *TEXTS[5:]]), None)


def test_a_tokenizer_that_is_edited_in_mid_pass():
    def program(data):
        body = f"return self.tok(self.texts[i % 7] + ' newword', {FIXED}, return_tensors='pt')"
        dataset = tokenising(body, pretrained("bert"))
        batches = iter(data.DataLoader(dataset, 2, sampler=range(12)))
        early = next(batches)
        dataset.tok.add_tokens(["newword"])
        dataset.tok.padding_side = "left"
        return early, list(batches), dataset.tok.backend_tokenizer.to_str()

    assert_matches_torch(program)


def test_in_workers():
    dataset = tokenising(f"return self.tok(self.texts[i], {FIXED})", pretrained("bert"))
    assert_matches_torch(lambda data: batches_of(data, dataset, num_workers=2))


def test_no_thread_of_the_tokenizer_starts_before_a_fork(tmp_path):
    (script := tmp_path / "train.py").write_text(f"""
import os, time, croupier, transformers
os.environ.pop("TOKENIZERS_PARALLELISM", None)
tokenizer = transformers.AutoTokenizer.from_pretrained({NAMES["bert"]!r})
class Texts:
    texts = ["some words"] * 64
    def __len__(self): return 64
    def __getitem__(self, i): return tokenizer(self.texts[i], {FIXED})["input_ids"]
threads = len(os.listdir("/proc/self/task"))
loader = croupier.DataLoader(Texts(), 32)
assert len(list(loader)) == loader.stats().whole_batches
assert len(list(croupier.DataLoader(Texts(), 32, num_workers=1, timeout=60))) == 2
deadline = time.monotonic() + 20  # The thread that fed the worker ends by itself.
while (has_more := len(os.listdir("/proc/self/task")) > threads) and time.monotonic() < deadline:
    time.sleep(0.02)
print(not has_more, "TOKENIZERS_PARALLELISM" in os.environ)
""")
    program = "import runpy, sys, torch; torch.set_num_threads(1); runpy.run_path(sys.argv[1])"
    assert run_python(program, str(script)).split() == ["True", "False"]


@pytest.mark.parametrize("module", [__name__, "transformers.models.code_llama"])
@pytest.mark.parametrize("name", ["_encode_plus", "tokenize"])
def test_a_class_with_its_own_way_to_encode_runs_as_it_is(name, module):
    base, names = type(tokenizer := pretrained("bert")), {"__name__": module}
    exec(
        f"def own(self, *a, **k): return base.{name}(self, *a, **k)",
        names := names | {"base": base},
    )
    tokenizer.__class__ = type("Mine", (base,), {name: names["own"]})
    assert_path(tokenising(f"return self.tok(self.texts[i], {FIXED})", tokenizer), False)
