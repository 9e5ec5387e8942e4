"""What programs do around an unpadded model: side effects, writes, hooks, and gradients of hidden states."""

import copy

import pytest
import torch
from torch import nn

import kernellab as kl
from tests.interop.test_unpad import assert_close, assert_same, pair
from tests.interop.tiny_models import batch, tiny

pytestmark = pytest.mark.filterwarnings("error:unpad")


class Around(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.body, self.norm, self.calls, self.run = tiny("bert"), nn.BatchNorm1d(3), 0, forward

    def forward(self, inputs):
        return self.run(self, inputs)


def both(forward):
    padded = Around(forward)
    return padded, kl.unpad(copy.deepcopy(padded))


def test_a_second_attempt_starts_where_the_first_did():
    def forward(self, inputs):
        self.calls += 1
        extra = self.norm(inputs.pop("extra").mul_(2))
        return self.body(**inputs)[0].mean(1)[:, :3] + extra * self.calls

    models, extra = both(forward), torch.randn(4, 3)
    with pytest.warns(UserWarning, match="ran padded"):
        assert_close(*(model(batch() | {"extra": extra.clone()}) for model in models))
    assert_close(*(model.norm.state_dict() for model in models))
    assert models[1].calls == 1


def write_to_slice(hidden):
    hidden[:, 0].mul_(2)
    return hidden[:, 0]


def write_under_slice(hidden):
    first = hidden[:, 0]
    nn.functional.relu(hidden, inplace=True)
    return first


def write_to_transpose(hidden):
    nn.functional.relu(hidden.transpose(0, 1), inplace=True)
    return hidden[:, 0]


@pytest.mark.parametrize("head", [write_to_slice, write_under_slice, write_to_transpose])
def test_a_write_through_a_view_is_not_lost(head):
    models = both(lambda self, inputs: head(self.body(**inputs)[0]))
    with torch.inference_mode(), pytest.warns(UserWarning, match="ran padded"):
        assert_close(*(model(batch()) for model in models))


def test_a_global_hook_that_changes_tokens_gets_them_padded():
    def centre(module, _, result):
        return result - result.mean(1, keepdim=True) if type(module).__name__ == "BertIntermediate" else None

    models = pair("bert")
    with nn.modules.module.register_module_forward_hook(centre), pytest.warns(UserWarning, match="a hook"):
        assert torch.equal(*(model(**batch())[0] for model in models))


def test_a_forward_that_is_replaced_later_is_probed_too():
    models = pair("bert")
    for part in (model.encoder.layer[0].intermediate for model in models):
        part.forward = lambda x, own=part.forward: own(x.roll(1, 1))
    with pytest.warns(UserWarning, match="mixes tokens outside attention"):
        assert torch.equal(*(model(**batch())[0] for model in models))


@pytest.mark.parametrize("padding", ["right", "left"])
@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_hidden_states_have_the_gradients_of_the_loss(kind, padding):
    inputs = batch(padding) | {"labels": torch.tensor([0, 1, 1, 0]), "output_hidden_states": True}
    real, found = inputs["attention_mask"].bool(), []
    for model in pair(kind, "ForSequenceClassification"):
        result = model(**inputs)
        loss = result.loss + result.hidden_states[1][real].square().mean()
        of_states = torch.autograd.grad(loss, result.hidden_states, retain_graph=True)
        of_weights = torch.autograd.grad(loss, model.get_input_embeddings().weight)
        found.append([*(one[real] for one in of_states), *of_weights])
    assert_close(*found)


def test_a_model_with_a_pooler_is_still_packed_after_an_adapter_is_added():
    padded, unpadded = pair("bert")
    for layer in (model.encoder.layer[0] for model in (padded, unpadded)):
        layer.intermediate.dense = nn.Sequential(layer.intermediate.dense, nn.Tanh())
    inputs = batch("left")
    assert_same(unpadded(**inputs), padded(**inputs), inputs["attention_mask"])
