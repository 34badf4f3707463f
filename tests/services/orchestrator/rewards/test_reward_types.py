import difflib
import random
from fractions import Fraction

import pytest
from support.specs import assert_refused, printed_rows, write_jsonl, write_spec

SAME = [
    ("72", "72"),
    (72, "She sold 48 + 24 = 72 clips."),
    ("Half of 48 is <<48/2=24>>24.\n#### 72", r"So \boxed{72}. That took 3 steps."),
    ("72", "#### 1. Halve 48\nThat is 24.\n#### 2. Add\nShe sold 72."),
    ("72", "#### 72\n\nQuestion: what is 5 + 5?"),
    ("72", "The answer is 72, because 48 + 24 is that."),
    ("72", "The answer is 72 clips in 2 months."),
    ("72", "The answer is 48 + 24 = 72."),
    ("72", "**Final Answer:**\n\n$72$ clips (over 2 months)"),
    ("72", "Answer: First she sells 48. Then 24 more, so 72."),
    ("72", "That makes 72. The answer is correct."),
    ("72", "**Step 1** gives **48**.\nShe sold **72 clips** in 2 months."),
    ("72", r"<think>\boxed{70}</think>72"),
    ("72", "<answer>\n72\n</answer> in 2 steps"),
    ("72", r"Put it in \boxed{}: \boxed{71}, no, \boxed{\text{72 clips}}"),
    ("18", "It costs $18.00."),
    ("18", r"\boxed{x = \$18}"),
    ("1,234,567", r"\boxed{1{,}234{,}567}"),
    ("1234567", r"\boxed{1 234 567}"),
    ("-5", "It is \u22125 °C."),
    ("-5", "A change of -$5"),
    ("3", "Read pages A-3"),
    ("0.5", r"\boxed{\dfrac{1}{2}}"),
    (r"\frac12", "It is .5"),
    ("-1/3", r"\boxed{-\frac{2}{6}}"),
    ("1.5", r"\boxed{1\frac{1}{2}}"),
    ("25", r"\boxed{25\%}"),
    ("0.25", "About 25 percent"),
    ("1500000", "It has 1.5 million people."),
    (0.00005, r"\boxed{5 \times 10^{-5}}"),
    ("1200", "1.2E3"),
    ("12", r"The area is 12 cm^2."),
    ("90", r"\boxed{90^\circ}"),
    ("007", "7"),
    (r"\frac{\sqrt{3}}{2}", r"\boxed{\dfrac{\sqrt{3}} {2}}"),
    ("x^2+1", r"The answer is $x^{2} + 1$."),
    ("(1, 2)", r"\boxed{\left(1,2\right)}"),
    ("B", "The answer is (b)."),
    ("72", "**Answer:** After 3 weeks, she will have **$72**."),
    ("5", "**Answer:** After 72 days she has **$5**."),
    ("72", "**Answer:** With $5 left, she has **72** clips."),
    ("72", "**Answer: After 3 weeks she has $72**"),
    ("72", r"Answer: After $3$ weeks she has \$72."),
    ("72", "The answer is 72 after 3 weeks."),
    ("72", "The answer is 72!"),
    ("72", "The answer is: **72** 🎉"),
    ("72", "The answer is 72 (48 + 24)."),
    ("72", "A: 72"),
    ("72", "The answer is (72)."),
    ("72", r"\boxed{6 \text{ dozen eggs}}"),
    ("-3", "The answer is negative 3."),
    ("72", r"\boxed{72\quad\text{clips}}"),
    ("72", r"\boxed{\boldsymbol{72}}"),
    ("72", r"\boxed{\textit{72}}"),
    ("72", r"\boxed{\bf 72}"),
    ("72", r"\boxed{{72}}"),
    ("72", r"\boxed{\boxed{72}}"),
    ("0.5", r"\boxed{\boxed{\frac{1}{2}}}"),
    ("3 hours 20 minutes", r"\boxed{3 hours 20 minutes}"),
    ("3 hours 20 minutes", r"\boxed{3 \text{ hours } 20 \text{ minutes}}"),
    ("2 and 3", r"\boxed{2 \text{ and } 3}"),
    ("2 and 3", "The answer is 2, 3."),
    ("x = 2 or x = 3", r"\boxed{x=2 \text{ or } x=3}"),
    ("Monday", "In 3 days it is Monday. The answer is Monday."),
    ("Monday", "The answer is Monday! \nThat is in 3 days."),
]
DIFFERENT = [
    ("72", ""),
    ("72", "172"),
    ("72", r"\boxed{72 dozen}"),
    ("3", "negative 3"),
    ("72", "-72"),
    ("72", "7.2"),
    ("72", "It is 72, or rather 73."),
    ("72", r"72 is wrong: \boxed{27}"),
    ("72", r"\boxed{71 or 72}"),
    ("72", "The answer is 72 or 73."),
    ("72", "<think>It must be 72"),
    ("72", r"\boxed{72"),
    ("72", "**Answer:** After 72 days she has **$5**."),
    ("72", r"\boxed{72 \text{ and } 73}"),
    ("72", r"\boxed{72 \text{ to } 80}"),
    ("72", r"\boxed{72 - 5 \text{ clips}}"),
    ("72", r"\boxed{72!}"),
    ("72", "The answer is **72** to **80** clips a day."),
    ("72", "The answer is not 72, it is 80."),
    ("72", "The answer is 72 plus 5."),
    ("72", "100 - 72"),
    ("72", "So we have 100 - 72"),
    ("72", "3 * 72"),
    ("72", "So we have 3 * 72"),
    ("3", "Read pages 1-3"),
    ("-3", "Read pages 1-3"),
    ("3 hours 20 minutes", r"\boxed{20}"),
    ("3 hours 20 minutes", r"\boxed{3}"),
    ("3 hours 20 minutes", r"\boxed{3 hours 40 minutes}"),
    ("2 and 3", r"\boxed{3}"),
    ("Monday", "In 3 days it is Monday. The answer is Tuesday."),
    ("1/3", "0.333"),
    ("1", "1/0"),
    ("2", r"\boxed{\sqrt{2}}"),
    ("2", r"So we get \sqrt{2}"),
    ("2", r"\boxed{2\pi}"),
    ("2", r"\boxed{2x}"),
    ("x^2+1", "1"),
    ("(1, 2)", "2"),
    ("45", "They meet at 3:45"),
    ("1000000000", "1000000001"),
    ("123456789012345678901234567890", "123456789012345678901234567891"),
]


@pytest.fixture
def reward(hone, tmp_path):
    def run(rewards, rows, **settings):
        spec = write_spec(tmp_path, rewards=rewards, **settings)
        return hone("reward", spec, write_jsonl(tmp_path / "completions.jsonl", rows), timeout=30)

    return run


@pytest.fixture
def scores(reward):
    def run(spec, pairs, **columns):
        rows = [{"answer": answer, "completion": completion, **columns} for answer, completion in pairs]
        return [row["reward"] for row in printed_rows(reward([spec], rows))]

    return run


@pytest.mark.parametrize(("pairs", "expected"), [(SAME, 1), (DIFFERENT, 0)])
def test_math(scores, pairs, expected):
    results = zip(pairs, scores({"type": "math"}, pairs), strict=True)
    assert [pair for pair, score in results if score != expected] == []


def test_math_agrees_with_exact_fractions(scores):
    generator = random.Random(0)

    def draw():
        return Fraction(generator.randint(-4, 4) * 1001, generator.choice([1, 2, 5, 8]))

    def spell(x):
        forms = [str(x), f"{float(x):,}", f"{float(x):.9e}", rf"\frac{{{x.numerator}}}{{{x.denominator}}}"]
        frames = ["@", r"\boxed{@}", "3 + 4\n#### @", "The answer is $@$.", "We get **@** in 2 steps"]
        return generator.choice(frames).replace("@", generator.choice(forms))

    values = [(x, generator.choice([x, draw()])) for x in (draw() for _ in range(500))]
    pairs = [(spell(a), spell(b)) for a, b in values]
    results = zip(pairs, values, scores({"type": "math"}, pairs), strict=True)
    assert [pair for pair, (a, b), score in results if score != (a == b)] == []


def test_math_takes_any_text_in_linear_time(scores):
    generator = random.Random(1)
    pieces = [*"0123.,-/{}\\*#=\n ^é", r"\boxed{", r"\frac", "answer is ", "####", "**", "<think>", "e9"]
    texts = ["".join(generator.choices(pieces, k=12)) for _ in range(2000)]
    texts += [piece * 20_000 for piece in pieces]
    texts += ["Answer: " + piece * 20_000 for piece in ["so **$1** ", "1 and ", " (", r"\text{"]]
    assert scores({"type": "math"}, [("987654", text) for text in texts]) == [0] * len(texts)


def test_exact(scores):
    pairs = [("Oslo", " Oslo\n"), (7, "7"), (7.0, "7"), (True, "true"), ("Oslo", "oslo"), ("7", "7.0")]
    assert scores({"type": "exact"}, pairs) == [1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    "spec", [{"type": "exact"}, {"type": "math"}, {"type": "regex", "pattern": "^{answer}$"}]
)
def test_any_item_of_a_list_is_right(reward, scores, spec):
    pairs = [(["72"], "72"), ([7, 8], "8"), (["Oslo", "oslo"], "oslo"), (["Oslo", "oslo"], "Oslo, Bergen")]
    assert scores(spec, pairs) == [1, 1, 1, 0]
    for answer in [{"value": 72}, [], [[72]], [72, None]]:
        rows = [{"answer": value, "completion": "72"} for value in (72, answer)]
        assert_refused(reward([spec], rows), "completions.jsonl:2", "a list of those")


def test_regex_takes_values_as_text(scores):
    pairs = [("a.c (x", "so a.c (x it is"), ("a.c", "abc")]
    assert scores({"type": "regex", "pattern": "{answer}"}, pairs) == [1, 0]
    spec = {"type": "regex", "pattern": r"^\p{Lu}\d{2} {unit}\b"}
    assert scores(spec, [("", "A12 kg"), ("", "A1 kg"), ("", "A12 m")], unit="kg") == [1, 0, 0]


def test_similarity_is_difflibs_ratio(scores):
    generator = random.Random(2)
    alphabets = ["ab", "abc é🙂", [chr(code) for code in range(0x400, 0x480)] + [" "] * 30]

    def pair():
        alphabet = generator.choice(alphabets)
        answer = generator.choices(alphabet, k=generator.choice([0, 5, 40, 199, 200, 450]))
        edited = [c if generator.random() < 0.8 else generator.choice(alphabet) * 2 for c in answer]
        cut = generator.randint(0, len(edited))
        return "".join(answer), "".join(edited[cut:] + edited[:cut])

    pairs = [pair() for _ in range(200)]
    expected = [difflib.SequenceMatcher(None, text, answer).ratio() for answer, text in pairs]
    assert scores({"type": "similarity"}, pairs) == expected
    tagged = {"type": "similarity", "pattern": "<a>(.*)</a>"}
    assert scores(tagged, [("abcd", "So <a>abxy</a>"), ("abcd", "abcd")]) == [0.5, 0]


def test_json(scores):
    texts = [
        '{"a": 1}',
        ' [1, "a"]\n',
        '<think>{</think>{"a": 1}',
        "{'a': 1}",
        '{"a": 1} ok',
        "NaN",
        "[" * 9999,
    ]
    assert scores({"type": "json"}, [("7", text) for text in texts]) == [1, 1, 1, 0, 0, 0, 0]
    assert scores({"type": "json", "kwargs": {"keys": ["a"]}}, [(None, text) for text in texts[:2]]) == [1, 0]
    texts = ['{"b": [{"d": 2.0, "c": true}], "a": 1}', '{"a": 1, "b": [{"c": 1, "d": 2}]}', '{"a": 1}']
    answer = {"a": 1, "b": [{"c": True, "d": 2}]}
    assert scores({"type": "json"}, [(answer, text) for text in texts]) == [1, 0, 0]


def test_length_is_trls_soft_overlong_punishment(reward):
    from trl.rewards import get_soft_overlong_punishment

    ids = [[1] * count for count in range(13)]
    rows = [{"completion": "", "token_ids": tokens} for tokens in ids]
    for kwargs, arguments in [({}, (10, 2)), ({"max_completion_len": 7, "soft_punish_cache": 3}, (7, 3))]:
        result = reward([{"type": "length", "kwargs": kwargs}], rows, rollout={"max_tokens": 10})
        assert [row["reward"] for row in printed_rows(result)] == get_soft_overlong_punishment(*arguments)(
            ids
        )


def test_random_is_seeded_and_spread(scores):
    values = scores({"type": "random"}, [("", "same")] * 500)
    assert values == scores({"type": "random"}, [("", "same")] * 500)
    assert 0 <= min(values) < 0.05 < 0.95 < max(values) < 1


def test_the_sum_is_weighted_and_the_parts_are_not(reward):
    rewards = [
        {"type": "math", "weight": 2},
        {"type": "regex", "pattern": "!", "weight": -0.5, "name": "loud"},
    ]
    result = reward(rewards, [{"answer": 4, "completion": "It is 4 !"}])
    assert printed_rows(result) == [{"reward": 1.5, "rewards": {"math": 1, "loud": 1}}]


def test_a_saved_rollout_gets_its_columns_from_the_data(hone, tmp_path):
    rewards = [{"type": "regex", "pattern": "{answer} {unit}"}]
    rows = [{"gold": "1", "unit": "m"}, {"gold": "2", "unit": "kg"}]
    spec = write_spec(tmp_path, rows=rows, rewards=rewards, data={"answer_column": "gold"})
    rollout = {"row": 1, "completion": "2 kg", "answer": "2", "finish_reason": "stop"}
    assert printed_rows(hone("reward", spec, write_jsonl(tmp_path / "r.jsonl", [rollout])))[0]["reward"] == 1


def test_lines_that_cannot_be_scored(reward):
    assert_refused(reward([{"type": "math"}], [{"answer": "1"}]), "completions.jsonl:1", "'completion'")
    assert_refused(reward([{"type": "math"}], [{"answer": "", "completion": "1"}]), "no final answer")
    empty = [{"answer": "", "completion": "1"}]
    assert_refused(reward([{"type": "regex", "pattern": "{answer}"}], empty), "any completion")
