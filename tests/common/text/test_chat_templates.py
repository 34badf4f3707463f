"""Token ids must equal those of transformers."""

import json
import random
import shutil

import pytest
from support.specs import assert_refused, printed_rows, write_spec
from tokenizers import processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

CALL = {"function": {"name": "f", "arguments": {"z": "<é>&'", "a": [1, 2.5, None, True], "e": {}}}}
MESSAGES = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHello", "tool_calls": [CALL]},
    {"role": "user", "content": "2+2?"},
]
TEMPLATES = {
    "whitespace": "{% for m in messages %}\r\n  {% if m.role %}\n {{ m.content }}\n  {% endif %}\n"
    "{%- endfor %}\nend\n",
    "loop controls": "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}"
    "{{ loop.previtem.role }}{% if loop.index0 == 2 %}{% break %}{% endif %}{% endfor %}",
    "python methods": "{% set ns = namespace(n=0) %}{% for m in messages[::-1] %}{% set ns.n = ns.n + 1 %}"
    "{{ m.content.split('</think>')[-1].lstrip('\\n').strip() }}{{ m.get('name', '-') }}"
    "{% if m.role.startswith('u') and m.content is string %}{{ m.role.upper() }}{% endif %}"
    "{% endfor %}{{ ns.n }}{{ messages | selectattr('role', 'equalto', 'user') | list | length }}",
    "tojson": "{% set a = messages[2].tool_calls[0].function.arguments %}{{ a | tojson }}"
    "{{ a | tojson(indent=2) }}{{ a | tojson(ensure_ascii=True, sort_keys=True, separators=(',', ':')) }}",
    "variables": "{{ eos_token }}{{ bos_token }}{{ pad_token }}{% if tools is none %}a{% endif %}"
    "{% if enable_thinking is defined and enable_thinking is false %}b{% endif %}"
    "{{ strftime_now('%Y') | length }}{{ add_generation_prompt }}{{ tools }}",
    "printing": "{% set a = messages[2].tool_calls[0].function.arguments %}{{ a }}{{ a.a | string }}"
    "{% for x in [0.00001, 0.0001, 2.0, 1e15, 1e16, -1.5e300] %}{{ x }}{{ x | tojson }}{% endfor %}"
    "{% for x in [none, 'a', a, a.a, 1] %}{{ x is iterable }}{{ x is sequence }}{% endfor %}",
    "generation": "{% for m in messages %}\n  {%- generation %}\n{{ m.role }}\n  {% endgeneration -%}\n"
    "{% endfor %}",
}


def hone_ids(hone, folder, model, prompts, **settings):
    spec = write_spec(folder, model, [{"prompt": prompt, "answer": "4"} for prompt in prompts], **settings)
    return [row["token_ids"] for row in printed_rows(hone("data", spec, "--json"))]


def chat_ids(tokenizer, messages, **options):
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False, **options}
    return tokenizer.apply_chat_template(messages, **options)


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates_render_as_in_transformers(hone, tiny_model, tmp_path, name):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    [ids] = hone_ids(hone, tmp_path, tiny_model, [MESSAGES], tokenizer={"chat_template": TEMPLATES[name]})
    expected = chat_ids(tokenizer, MESSAGES, chat_template=TEMPLATES[name])
    assert tokenizer.decode(ids) == tokenizer.decode(expected)


def test_bos_is_added_once_and_stored_truncation_is_ignored(hone, model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model)
    backend = tokenizer.backend_tokenizer
    backend.post_processor = processors.TemplateProcessing("<system> $A", special_tokens=[("<system>", 4)])
    backend.enable_truncation(3)
    backend.enable_padding(length=40)
    backend.save(str(model / "tokenizer.json"))
    (model / "chat_template.jinja").write_text("<system>{{ messages[0].content }}")
    expected = AutoTokenizer.from_pretrained(model)("hello").input_ids
    assert (expected.count(4), len(expected)) == (1, 6)
    assert hone_ids(hone, tmp_path, model, ["hello"]) == [expected]
    (model / "chat_template.jinja").unlink()
    assert hone_ids(hone, tmp_path, model, ["hello"]) == [expected]
    spec = write_spec(tmp_path, model, [{"prompt": MESSAGES, "answer": "4"}])
    assert_refused(hone("data", spec), "needs a chat template")


def test_the_template_file_wins_over_the_config(hone, model, tmp_path):
    file = model / "tokenizer_config.json"
    named = [{"name": "tool_use", "template": "{{ 'x' }}"}, {"name": "default", "template": "{{ 'y' }}"}]
    file.write_text(json.dumps({**json.loads(file.read_text()), "chat_template": named}))
    for _ in range(2):
        expected = chat_ids(AutoTokenizer.from_pretrained(model), MESSAGES)
        assert hone_ids(hone, tmp_path, model, [MESSAGES]) == [expected]
        (model / "chat_template.jinja").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("template", "phrase"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "does not parse"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{{ '' }}{% endfor %}{% endfor %}", "fuel"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ " + "(" * 200 + "1" + ")" * 200 + " }}", "recursion"),
        ("{% if 1 %}" * 5000, "recursion"),
        ("{{ " + "a + " * 100_000 + "a }}", "1,000 terms"),
        ("{{ " + "not " * 100_000 + "a }}", "1,000 terms"),
        ("{% if a %}" + "{% elif a %}" * 50_000 + "{% endif %}", "1,000 `elif`"),
        ("{{ a }}" + " " * 2**20, "1 MiB"),
        ("{% set a = 'x' * 99999 %}{% for b in range(9999) %}{{ a }}{% endfor %}", "64 MiB"),
        (
            "{% set n = namespace(s='x') %}{% for b in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "1 GiB",
        ),
        ("{% set n = namespace() %}{% set n.x = n %}{{ n | tojson }}", "128 levels"),
        ("{% set n = namespace() %}{% set n.x = n %}{{ n }}", "128 levels"),
        ("{% set n = namespace() %}{% set n.x = n %}{{ n ~ '' }}", "limit of the stack"),
        (
            "{% set n = namespace(x=[]) %}{% for a in range(999) %}{% for b in range(999) %}"
            "{% set n.x = [n.x] %}{% endfor %}{% endfor %}",
            "limit of the stack",
        ),
        ("missing.jinja", "missing.jinja"),
    ],
    ids=lambda value: value[:20],
)
def test_templates_that_fail(hone, tiny_model, tmp_path, template, phrase):
    (tmp_path / "own.jinja").write_text(template)
    spec = write_spec(
        tmp_path, tiny_model, tokenizer={"chat_template": "own.jinja" if "{" in template else template}
    )
    assert_refused(hone("data", spec, timeout=20), phrase)


def test_a_run_saves_the_tokenizer_and_template_that_it_used(hone, model, tmp_path):
    file = model / "tokenizer_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "tokenizer_class": "GPT2Tokenizer"}))
    (tmp_path / "own.jinja").write_text("{{ eos_token }}Q: {{ messages[-1].content }}")
    settings = {
        "tokenizer": {"chat_template": "own.jinja"},
        "model_settings": {"lora": {}},
        "rollout": {"prompts_per_step": 1, "group_size": 2, "max_tokens": 2},
    }
    [ids] = hone_ids(hone, tmp_path, model, [MESSAGES], **settings)
    result = hone("run", tmp_path / "spec.yaml", "max_steps=1", "output_dir=out", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert chat_ids(AutoTokenizer.from_pretrained(tmp_path / "out" / "adapter"), MESSAGES) == ids


def test_a_real_model(hone, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        # AutoTokenizer would swap in GPT-2's pre-tokenizer for the one in this model's file.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    pieces = [*"aZ7 \n\t.,'é中😀\u2028\u0301", "  ", "the", "123456", "<|im_end|>", "{{ x }}"]
    generator = random.Random(0)
    texts = ["q" + "".join(generator.choices(pieces, k=20)) for _ in range(50)]
    expected = [chat_ids(tokenizer, [{"role": "user", "content": text}]) for text in texts]
    assert hone_ids(hone, tmp_path, name, [*texts, MESSAGES]) == [*expected, chat_ids(tokenizer, MESSAGES)]
