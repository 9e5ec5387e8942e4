"""An unpadded Hugging Face model gives the padded one's outputs and gradients, or is refused."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import kernellab as kl
from kernellab.interop.unpadding.packed import tensors_of
from tests.interop.tiny_models import LENGTH, batch, tiny, transformers

pytestmark = pytest.mark.filterwarnings("error:unpad")
on_each_device = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
assert_close = partial(torch.testing.assert_close, rtol=2e-4, atol=2e-4)
slow = partial(pytest.param, marks=pytest.mark.slow)


def pair(*names, where="cpu", **options):
    padded = tiny(*names, **options).to(where)
    return padded, kl.unpad(copy.deepcopy(padded))


def assert_same(found, wanted, real, packed=True, close=assert_close):
    real = real.bool()
    for one, expected in zip(tensors_of(found), tensors_of(wanted), strict=True):
        assert type(one) is torch.Tensor and one.shape == expected.shape
        if packed and one.shape[:2] == real.shape:
            expected = expected * real[(..., *[None] * (one.dim() - 2))]
            assert not one[~real].any()
        close(one, expected)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


def labels_for(head, inputs):
    if head == "ForSequenceClassification":
        return torch.tensor([0, 1, 1, 0], device=inputs["input_ids"].device)
    labels = inputs["input_ids"] % 2 if head == "ForTokenClassification" else inputs["input_ids"]
    return labels.masked_fill(inputs["attention_mask"] == 0, -100)


@on_each_device
@pytest.mark.parametrize(
    "names",
    [
        "bert",
        "bert ForMaskedLM eager",
        "roberta ForSequenceClassification",
        "distilbert ForTokenClassification",
        "modernbert ForMaskedLM",
        "modernbert ForSequenceClassification",
        "llama ForCausalLM",
        "llama ForSequenceClassification",
        "mistral ForCausalLM",  # A sliding window.
        "gemma2 ForSequenceClassification eager",  # Capped scores.
        *(slow(f"{kind} ForMaskedLM") for kind in ("albert", "electra", "esm", "roberta", "xlm-roberta")),
        *(slow(f"{kind} ForCausalLM") for kind in ("gpt2", "gpt_neox", "opt", "mixtral", "qwen3", "phi")),
        *map(slow, ("roberta", "distilbert", "modernbert", "llama", "gpt_oss")),
    ],
)
def test_outputs_and_gradients_match(names, where):
    padded, unpadded = pair(*names.split(), where=where)
    head = [*names.split(), ""][1]
    for padding in ("right", "left", "holes"):
        inputs = batch(padding, where)
        real = inputs["attention_mask"]
        inputs |= {"labels": labels_for(head, inputs)} if head else {}
        found, wanted = (model.train()(**inputs) for model in (unpadded, padded))
        assert_same(found, wanted, real)
        losses = [one.loss if head else (one[0][..., 0] * real).sum() for one in (found, wanted)]
        expected = gradients(padded, losses[1])
        largest = max(float(one.abs().max()) for one in expected.values())
        assert_close(gradients(unpadded, losses[0]), expected, atol=2e-4 * largest)


def test_layers_and_heads_compute_on_real_tokens_alone():
    model, inputs, rows = kl.unpad(tiny("llama", "ForCausalLM")), batch(), set()
    for module in model.modules():
        if isinstance(module, nn.Linear) and module is not model.lm_head:
            module.register_forward_hook(lambda _, __, result: rows.add(result.shape[:-1].numel()))
    result = model(**inputs, output_hidden_states=True)
    assert rows == {int(inputs["attention_mask"].sum())}
    assert [one.shape for one in result.hidden_states] == [(4, LENGTH, 32)] * 3


@pytest.mark.parametrize("padding", ["right", "left"])
def test_other_inputs_and_outputs(padding):
    padded, unpadded = pair("bert", "ForQuestionAnswering")
    inputs = batch(padding)
    ids, real = inputs.values()
    real[1] = 0  # A text with no token.
    options = {"attention_mask": real.bool(), "position_ids": ids % 9, "token_type_ids": ids % 2}
    options |= {
        "inputs_embeds": torch.randn(4, LENGTH, 32),
        "output_hidden_states": True,
        "return_dict": False,
    }
    with torch.inference_mode():
        assert_same(unpadded(**options), padded(**options), real)


def test_multiple_choice_has_masks_of_three_dims():
    padded, unpadded = pair("bert", "ForMultipleChoice")
    inputs = {name: one.view(2, 2, -1) for name, one in batch().items()}
    found, wanted = (model(**inputs, output_hidden_states=True) for model in (unpadded, padded))
    assert_close(found.logits, wanted.logits)
    assert not found.hidden_states[-1][1, 1:].any()


@on_each_device
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("around", ["layers", "model"])
def test_checkpointing_repeats_the_same_dropout(around, reentrant, where):
    model = kl.unpad(tiny("llama", "ForCausalLM", attention_dropout=0.3).to(where).train())
    ids, real = batch("left", where).values()

    def loss(embeddings):
        labels = ids.masked_fill(real == 0, -100)
        return model(inputs_embeds=embeddings, attention_mask=real, labels=labels).loss

    def trained(function):
        torch.manual_seed(0)
        return gradients(model, function(model.get_input_embeddings()(ids)))

    first, expected = trained(loss), trained(loss)
    assert_close(first, expected)  # Although the first call had to start again.
    if around == "layers":
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_close(
        trained(loss if around == "layers" else partial(checkpoint, loss, use_reentrant=reentrant)), expected
    )


@on_each_device
@pytest.mark.parametrize("kind", ["modernbert", "llama"])
def test_autocast(kind, where):
    padded, unpadded = pair(kind, where=where, initializer_range=0.05)
    inputs = batch("left", where)
    with torch.autocast(where, torch.bfloat16):
        close = partial(assert_close, atol=0.05)
        assert_same(unpadded(**inputs), padded(**inputs), inputs["attention_mask"], close=close)


def test_generation_runs_padded_and_a_packed_calls_cache_can_be_continued():
    padded, unpadded = pair("llama", "ForCausalLM")
    inputs = batch("left")
    assert torch.equal(*(model.generate(**inputs, max_new_tokens=3) for model in (padded, unpadded)))
    step = {"input_ids": torch.full((4, 1), 5)}
    step["attention_mask"] = nn.functional.pad(inputs["attention_mask"], (0, 1), value=1)
    logits = []
    for model in (padded, unpadded):
        caches = {name: one for name, one in model(**inputs).items() if isinstance(one, transformers.Cache)}
        logits.append(model(**step, **caches).logits)
    assert caches
    assert_close(*logits)


def test_saving_and_copying_are_unchanged(tmp_path):
    padded, unpadded = pair("bert", "ForMaskedLM")
    inputs = batch()
    assert_close(unpadded.state_dict(), padded.state_dict(), rtol=0, atol=0)
    for model, name in ((padded, "padded"), (unpadded, "unpadded")):
        model.save_pretrained(tmp_path / name)
    for file in (tmp_path / "padded").iterdir():
        assert file.read_bytes() == (tmp_path / "unpadded" / file.name).read_bytes()
    for twin in (copy.deepcopy(unpadded), pickle.loads(pickle.dumps(unpadded)), kl.unpad(unpadded)):
        assert isinstance(twin, type(padded))
        assert_same(twin(**inputs), padded(**inputs), inputs["attention_mask"])


def test_threads_share_a_model():
    padded, unpadded = pair("bert")
    batches = [batch(padding) for padding in ("right", "left", "holes")] * 2
    with ThreadPoolExecutor(3) as pool:
        for inputs, found in zip(batches, pool.map(lambda one: unpadded(**one), batches), strict=True):
            assert_same(found, padded(**inputs), inputs["attention_mask"])


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.body, self.pool = tiny("bert"), pool

    def forward(self, input_ids, attention_mask):
        return self.pool(self.body(input_ids, attention_mask)[0], attention_mask[..., None])


def test_a_head_of_ones_own_is_packed_only_if_it_ignores_the_padding():
    masked, unmasked = Pooled(lambda x, real: (x * real).sum(1)), Pooled(lambda x, real: x.mean(1))
    wanted = masked(**batch()), unmasked(**batch())
    assert_close(kl.unpad(masked)(**batch()), wanted[0])
    with pytest.warns(UserWarning, match="ran padded, because it applies `mean`"):
        assert torch.equal(kl.unpad(unmasked)(**batch()), wanted[1])


def test_a_loss_over_padded_places_runs_padded():
    padded, unpadded = pair("bert", "ForMaskedLM")
    inputs = batch() | {"labels": batch()["input_ids"]}
    with pytest.warns(UserWarning, match="labels are not -100"):
        assert torch.equal(unpadded(**inputs).loss, padded(**inputs).loss)


@pytest.mark.parametrize(
    "hook",
    [lambda _, __, x: x.roll(1, 1), lambda _, __, x: x[:, -1].add_(1) is None or None],
    ids=["new", "in place"],
)
def test_a_hook_that_changes_tokens_makes_calls_run_padded(hook):
    models = pair("bert")
    for model in models:
        model.encoder.layer[0].intermediate.register_forward_hook(hook)
    with torch.inference_mode(), pytest.warns(UserWarning, match="a hook changes"):
        assert torch.equal(*(model(**batch())[0] for model in models))


class Mixing(nn.Module):
    def __init__(self, inner, mix):
        super().__init__()
        self.inner, self.mix = inner, mix

    def forward(self, x):
        return self.inner(x + self.mix(x))


def with_mixing(model, mix):
    model.encoder.layer[1].intermediate = Mixing(model.encoder.layer[1].intermediate, mix)
    return model


def by_late_position(x):
    return (torch.arange(x.shape[1]) > 500).float()[:, None]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: with_mixing(tiny("bert"), lambda x: 0 * x.roll(1, 1)), "mixes tokens outside attention"),
        (lambda: with_mixing(tiny("bert"), by_late_position), "counts tokens by itself"),
        (lambda: tiny("lfm2", layer_types=["conv", "full_attention"]), "tokens"),
        (lambda: tiny("convbert"), "no call through transformers' attention interface"),
        (lambda: tiny("bart", decoder_layers=1, decoder_attention_heads=4), r"get_encoder\(\)"),
        (lambda: tiny("bert").to("meta"), "meta device"),
        (lambda: nn.Linear(2, 2), "holds neither"),
    ],
)
def test_a_refused_model_is_left_as_it_was(make, reason):
    def state():
        return [(type(module), module.training, set(vars(module))) for module in model.modules()]

    model = make().train()
    before, numbers = state(), torch.get_rng_state()
    with pytest.raises(ValueError, match=f"cannot serve this {type(model).__name__}, because .*{reason}"):
        kl.unpad(model)
    assert state() == before and torch.equal(numbers, torch.get_rng_state())


def test_modules_that_are_added_later_are_probed_too():
    models = [with_mixing(model, lambda x: x.roll(1, 1)) for model in pair("bert")]
    with pytest.warns(UserWarning, match="mixes tokens outside attention"):
        assert torch.equal(*(model(**batch())[0] for model in models))


def test_wrong_input_gets_the_models_own_error():
    with pytest.raises(TypeError, match=r"must be an nn\.Module, but got str"):
        kl.unpad("bert-base-uncased")
    ids, real = batch().values()
    with pytest.raises(IndexError, match="index out of range"):
        kl.unpad(tiny("bert"))(ids + 1000, real)
