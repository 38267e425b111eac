"""A module of the user's, which trains language models with transformers."""

import datasets
import tokenizers
import transformers

SENTENCE = "A notebook should keep its work."
PRETRAINED = "distilbert/distilgpt2"


def model_called(name):
    if name == PRETRAINED:
        return transformers.AutoModelForCausalLM.from_pretrained(name)
    transformers.set_seed(0)
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 16, "n_positions": 8, "vocab_size": 32}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


def tokenizer_called(name):
    if name == PRETRAINED:
        return transformers.AutoTokenizer.from_pretrained(name)
    numbers = {word: number for number, word in enumerate(SENTENCE.split())}
    splitting = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "A"))
    splitting.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=splitting)


def trainer_for(model, **options):
    rows = [[1, 2, 3, number] for number in range(8)]
    data = datasets.Dataset.from_dict({"input_ids": rows, "labels": rows})
    arguments = transformers.TrainingArguments(
        "out", max_steps=2, per_device_train_batch_size=4, report_to=[], **options
    )
    return transformers.Trainer(model=model, args=arguments, train_dataset=data, eval_dataset=data)


def assert_trains_on(kind, trainer):
    before = trainer.model.lm_head.weight.detach().cpu().clone()
    assert trainer.train().global_step == 2
    weight = trainer.model.lm_head.weight
    assert not weight.cpu().equal(before)
    assert weight is trainer.model.transformer.wte.weight
    assert weight.device.type == trainer.args.device.type == trainer.accelerator.device.type == kind
