"""Real models give the same answers under `kl.patch()`. They are downloaded from Hugging Face, once."""

import os

import pytest
import torch

import kernellab as kl

transformers = pytest.importorskip("transformers")

ATTENTION = "scaled_dot_product_attention"
STEPS = 8
SENTENCES = [
    "Rain.",
    "A kernel is the inner loop behind a tensor operation.",
    "Memory is one long row of cells, and a tensor is a way to read that row: a start, a shape and strides.",
]


@pytest.fixture(autouse=True)
def _one_thread():
    """Thousands of small parallel loops crawl when other tests have the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def pretrained(kind, name, **options):
    try:
        return transformers.AutoTokenizer.from_pretrained(name, **options), kind.from_pretrained(name).eval()
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs {name}, which could not be downloaded: {error}")


@pytest.fixture(scope="module")
def distilgpt2():
    tokenizer, model = pretrained(
        transformers.AutoModelForCausalLM, "distilbert/distilgpt2", padding_side="left"
    )
    tokenizer.pad_token = tokenizer.eos_token

    def generate(prompts, **options):
        torch.manual_seed(0)
        return model.generate(
            **tokenizer(prompts, return_tensors="pt", padding=True),
            min_new_tokens=STEPS,
            max_new_tokens=STEPS,
            pad_token_id=tokenizer.eos_token_id,
            use_cache=True,
            output_logits=True,
            return_dict_in_generate=True,
            **options,
        )

    return generate, model.config.n_layer


@pytest.mark.parametrize(
    ("prompts", "options"),
    [
        (SENTENCES[1:2], {"do_sample": False}),
        (SENTENCES[:2], {"do_sample": False}),
        (SENTENCES[:2], {"do_sample": True, "top_p": 0.9, "top_k": 0}),
    ],
    ids=["greedy", "greedy-padded", "top-p"],
)
def test_distilgpt2_generates_the_same_tokens_and_logits(distilgpt2, prompts, options):
    generate, layers = distilgpt2
    expected = generate(prompts, **options)
    with kl.patch() as report:
        patched = generate(prompts, **options)
    assert torch.equal(patched.sequences, expected.sequences)
    torch.testing.assert_close(patched.logits, expected.logits, rtol=1e-5, atol=1e-4)
    assert report.to_kernellab[ATTENTION] == layers * STEPS and not report.to_torch
    assert report.to_kernellab["cat"] >= 2 * layers * (STEPS - 1)
    assert report.to_kernellab["cumsum"] >= (STEPS if "top_p" in options else 0)


def test_minilm_embeds_sentences_of_mixed_length_the_same():
    tokenizer, model = pretrained(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    batch = tokenizer(SENTENCES, return_tensors="pt", padding=True)
    real = batch["attention_mask"][..., None]

    @torch.inference_mode()
    def embed():
        states = model(**batch).last_hidden_state * real
        return states, torch.nn.functional.normalize(states.sum(1))

    with kl.record() as calls, kl.patch() as report:
        patched = embed()
    torch.testing.assert_close(patched, embed(), rtol=1e-5, atol=2e-5)
    assert not real.all() and not report.to_torch
    assert report.to_kernellab[ATTENTION] == model.config.num_hidden_layers
    (attention,) = calls.to_frame().query("op == @ATTENTION").itertuples()
    assert attention.site.startswith("transformers.") and attention.calls == model.config.num_hidden_layers
