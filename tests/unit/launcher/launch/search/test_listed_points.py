"""Points files as people save them."""

import pytest

from launcher.base.errors import ConfigError
from launcher.launch.search.listed_points import listed_points

PLAIN = "lr,width,act\n0.001,32,relu\n0.5,64,géLU\n"
POINTS = [
    {"lr": "0.001", "width": "32", "act": "relu"},
    {"lr": "0.5", "width": "64", "act": "géLU"},
]
OBJECTS = '{"lr": 0.001, "width": 32, "act": "relu"}', '{"act": "géLU", "lr": 0.5, "width": 64}'


@pytest.fixture
def read(world):
    def read(content):
        world.write("p.txt", content if isinstance(content, bytes) else content.encode())
        return listed_points(world.fleet.project, "p.txt")

    return read


SAVED = {
    "Excel": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'lr,width,act\n"0,001",32,relu\n"0,5",64,géLU',
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces and quotes": ' lr , "width" ,act\n\n0.001, 32, "relu" \n  \n,,\n0.5,64 ,géLU\u00a0',
    "pandas": ",lr,width,act\n0,0.001,32,relu\n1,0.5,64,géLU\n",
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "comments": "# mine\n\n" + PLAIN + "---,---,---\n#0.1,8,tanh\n",
    "joined files": PLAIN.replace("relu\n", "relu\n\ufefflr,width,act\n"),
    "JSON Lines": "\r\n\r\n".join(OBJECTS).encode("utf-16"),
    "JSON array": "[\n" + ",\n".join(OBJECTS).replace(", ", ",\n  ") + "\n]\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_points(read, form):
    assert read(SAVED[form]) == POINTS


def test_json_values_arrive_as_they_are_spelt_and_objects_give_dotted_names(read):
    line = '{"amp": true, "clip": null, "opt": {"lr": 1e-4, "betas": [0.9, 0.99]}, "tag": ""}'
    assert read(line) == [
        {"amp": "true", "clip": "null", "opt.lr": "1e-4", "opt.betas": "[0.9,0.99]", "tag": ""}
    ]


def test_a_list_in_a_cell_stays_text(read, world):
    assert read('layers,lr\n"64,64",0.1\n') == [{"layers": "64,64", "lr": "0.1"}]
    assert "line 2: layers is the text 64,64" in world.reporter.text
    assert read("layers;lr\n64,64;0,1\n8,8,8;0,2\n")[0] == {"layers": "64,64", "lr": "0.1"}


def test_a_word_among_numbers_is_passed_on_with_a_warning(read, world):
    assert read("lr\n1\nn/a\n")[1] == {"lr": "n/a"}
    assert "line 3: lr is 'n/a', among numbers" in world.reporter.text


WRONG = [
    ("", "no points"),
    ("lr,width\n", "no points"),
    ("0.1,32\n0.2,64\n", "line 1: the first row must be a header"),
    ("My sweep\nlr,width\n1,2\n", "line 1: .* remove what is above it"),
    ("\nlr,lr\n1,2\n", "line 2: lr is given twice"),
    ("learning rate\n1\n", "line 1: .* as in learning_rate"),
    ("lr,width\n1,2\n\n3\n", "line 4: there is no value for width"),
    ("lr,width\n0,1,32\n", "line 2: '32' is in column 3, .* decimals with a point"),
    ("lr,width\n1,2\n3,4\n1,2\n", "line 4: this point is a duplicate of line 2"),
    ('lr,tag\n1,"a\n2,b\n', "line 2: .* Close each quote"),
    ("lr,width\n#N/A,2\n", "line 2: lr is #N/A"),
    ("lr;steps\n0,1;1.500\n", "line 2: steps is 1.500"),
    ("lr;steps\n0,1;1,500\n", "line 2: steps is 1,500"),
    ('lr,steps\n0.1,"10,000"\n', "line 2: steps is 10,000"),
    ("tag\na\ncafé\n".encode("cp1252"), "line 3: this is not UTF-8"),
    (b"PK\3\4...", "Save its sheet as CSV"),
    ("n\n" + "".join(f"{n}\n" for n in range(1001)), "1,000 at most"),
    ("n\n" + "1\n" * 10**6, "over 2 MB"),
    ('{"a": 1, "b": 2}\n{"a": 2}\n', "line 2: b is missing"),
    ('{"a": 1}\n{"a": 2, "b": 2}\n', "line 2: b is not in the first point"),
    ('{"a": 1}\n{"a": 2, "a": 3}\n', "line 2: a is given twice"),
    ('{"a.b": 1, "a": {"b": 2}}', "line 1: a.b is given twice"),
    ("{'a': 1}", "line 1: .* double quotes"),
    ('{"a": 1}\n[2]\n', r"line 2: \[2\] is no point"),
    ('{"a": [1, 2], "b": [3, 4]}', "all the points"),
    ('{"a": {"0": 1, "1": 2}}', "all the points"),
    ('[{"a": 1},', "cut short"),
    ("[" * 10**5, "line 1"),
]


@pytest.mark.parametrize(("content", "said"), WRONG, ids=[said for _, said in WRONG])
def test_a_wrong_or_unclear_file_is_refused_with_its_line(read, content, said):
    with pytest.raises(ConfigError, match=said):
        read(content)
