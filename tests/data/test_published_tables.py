"""Tables of profiles, as people download and save them."""

import re
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from support import sample

from ncl.config.channel import GivenProfiles
from ncl.data.published_profiles import read_profiles
from ncl.errors import InputError

Y = np.linspace(0.01, 0.99, 12) ** 2
Y_PLUS, U, U_RMS, V_RMS, UV = 180 * Y, 18 * np.tanh(5 * Y), 2.7 - 2 * Y, Y**0.5, 0.8 * Y * (Y - 1)
COLUMNS = {"y_plus": 1, "U": 2, "u_rms": 3}
TRUTH = {"U": (list(Y_PLUS / 180), list(U)), "u_rms": (list(Y_PLUS / 180), list(U_RMS))}


def rows(form="{} {} {} {}", columns=(Y_PLUS, U, U_RMS, V_RMS), part=slice(None)):
    return "".join(form.format(*row) + "\n" for row in np.transpose(columns)[part].tolist())


def read(text, columns=COLUMNS, **more):
    Path("table.txt").write_text(text)
    more = {"friction_reynolds": 180, **more}
    table = GivenProfiles(name="a", path="table.txt", columns=columns, **more)
    return read_profiles([table]).curves


CSV, TABS = rows("{},{},{},{}"), rows("{}\t{}\t{}\t{}")
STRESSES = rows(columns=(Y_PLUS, UV, V_RMS, V_RMS))
FORMS = {
    "leading tab": rows("\t{}\t{}\t{}\t{}"),
    "doubled tabs": rows("{}\t\t{}\t\t{}\t\t{}"),
    "trailing tab on one row": TABS.replace("\n", "\t\n", 1),
    "tabs that align": rows("{}\t\t{}\t{}\t{}", part=slice(5))
    + rows("{}\t{}\t\t\t{} {}", part=slice(5, None)),
    "unused cell empty at the wall": rows("{}\t{}\t{}\t", part=slice(1))
    + rows("{}\t{}\t{}\t{}", part=slice(1, None)),
    "unused cells of text": rows(part=slice(3)).replace("\n", " 1 1\n")
    + rows("{} {} {} n/a n/a n/a", part=slice(3, None)),
    "header from 0": "0,1,2,3\n" + CSV,
    "header from 1": "y+ U u v\n1 2 3 4\n" + rows(),
    "header of Reynolds numbers": "y+,180,395,590\n" + CSV,
    "parameters above a header": "reynolds,friction\n180,0.064\ny+,U,u,v\n" + CSV,
    "parameters above the rows": "180 0.064\n" + rows(),
    "parameters that could be a row": "180 15.7 0.064 2\n" + rows(),
    "padded parameters": "reynolds,friction,,\n180,0.064,,\ny+,U,u,v\n" + CSV,
    "a table of parameters": "12 1\n180 0.064\n# profiles\n" + rows(),
    "a second table": "# means\n" + rows() + "#\n# stresses\n" + STRESSES,
    "a second table below a blank line": rows() + "\n" + STRESSES,
    "a narrower second table": rows() + "y+ uv T\n" + rows("{} {} {}", (Y_PLUS, UV, U)),
    "a header on each page": rows(part=slice(6)) + "\ny+ U u v\n" + rows(part=slice(6, None)),
    "a footer": rows() + "From the DNS of 2014\n",
    "double spacing": rows().replace("\n", "\n\n"),
    "rows out of order": "".join(np.random.default_rng(0).permutation(rows().splitlines(True))),
    "quoted decimal commas": rows('"{}","{}","{}","{}"').replace(".", ","),
    "a title with one quote": '"Table #1"\n' + CSV,
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_download_gives_the_values_of_the_clean_table(text, here):
    assert read(text) == TRUTH


@pytest.mark.parametrize("columns", [{"y_plus": 2, "U": 3}, {"y_plus": 3, "U": 4}])
def test_the_values_tell_whether_an_empty_column_is_counted(columns, here):
    assert read(rows("\t{}\t{}\t{}", (Y, Y_PLUS, U)), columns) == {"U": TRUTH["U"]}


def test_first_line_chooses_a_table(here):
    text, columns = rows() + "# stresses\n" + STRESSES, {"y_plus": 1, "u_rms": 3}
    with pytest.raises(InputError, match=r"holds several tables.* at line 14\. .*first_line"):
        read(text, columns)
    assert read(text, columns, first_line=1)["u_rms"][1] == list(U_RMS)
    assert read(text, columns, first_line=14)["u_rms"][1] == list(V_RMS)
    assert read(text, {"y_plus": 1, "uv": 2}, first_line=13)["uv"][1] == list(UV)
    with pytest.raises(ValidationError, match="needs a path"):
        GivenProfiles(name="a", columns={"y": [0, 1], "U": [0, 18]}, first_line=2)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (rows("{}\t{}\t\t{}\t{}"), {"y_plus": 1, "v_rms": 4}, "has empty columns"),
        (rows() + "#\n" + STRESSES, {"y_plus": 1, "uv": 2}, "fit the table at line 14"),
        (rows().replace(str(U[4]), "?") + "#\n" + rows(), COLUMNS, "line 5: column 2, '?'"),
        (TABS.replace(str(U[4]), ""), COLUMNS, "line 5 has 3 columns"),
        (CSV.replace(str(U[4]), ""), COLUMNS, "line 5: column 2, '', is no number"),
        (rows() + "179 18", COLUMNS, "line 13 has 2 columns"),
        (rows(columns=(Y, Y_PLUS, U, UV)), {"y": 1, "U": 2}, "U peaks at 176"),
        (rows(columns=(Y, Y_PLUS, U, UV)), {"y_plus": 1, "U": 3}, "y_plus peaks at 0.98"),
        (rows(columns=(Y_PLUS, U[-1] - U + 1, U, U)), {"y_plus": 1, "U": 2}, "U goes from"),
        (rows().replace(str(Y_PLUS[0]), "n/a"), COLUMNS, "line 1: column 1, 'n/a'"),
        ("1\t1\n100\t16\n170\t18\n1,280\t23\n", {"y_plus": 1, "U": 2}, "U is 23 at y+ = 1.28"),
        ("x" * 200_000, COLUMNS, "has no table"),
    ],
    ids=range(12),
)
def test_a_table_that_is_ambiguous_or_damaged_is_refused(text, columns, message, here):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text, columns)


MEANS = {"y": 1, "y_plus": 2, "U": 3}
VARIANCES = {"y": 1, "y_plus": 2, "uu": 3, "vv": 4, "ww": 5, "uv": 6}
REPACKED = {"y_plus": 1, "uu": 13, "uv": 14, "vv": 17, "ww": 21, "U": 22}
HEATED = {"y_plus": 1, "U": 2, "uu": 4, "vv": 5, "ww": 6, "uv": 7}
DOWNLOADS = {
    "Chan180_FD2_basic_u.txt": (180, COLUMNS),
    "Chan180_FD2_basic_v.txt": (180, {"y_plus": 1, "v_rms": 3, "uv": 6}),
    "Chan180_FD2_basic_w.txt": (180, {"y_plus": 1, "w_rms": 3}),
    "Re550.prof": (None, {**MEANS, "u_rms": 4, "v_rms": 5, "w_rms": 6, "uv": 11}),
    **{f"channel/LM_Channel_{n:04}_mean_prof.dat": (None, MEANS) for n in (550, 1000, 2000, 5200)},
    **{f"channel/LM_Channel_{n:04}_vel_fluc_prof.dat": (None, VARIANCES) for n in (550, 2000)},
    "channel/LM_Channel_Retau1000.txt": (1000.5, REPACKED),
    "channel/LM_Channel_Retau5200.txt": (5186, REPACKED),
    "heat/flageul_149_diric.csv": (149, HEATED),
    "heat/flageul_149_neuma.csv": (149, HEATED),
    "heat/tiselj_395.csv": (395, {"y_plus": 1, "U": 2}),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_published_files_give_every_bit_that_numpy_reads(name):
    path, (reynolds, columns) = sample(f"reference/{name}"), DOWNLOADS[name]
    delimiter = "," if path.suffix == ".csv" else None
    truth = np.loadtxt(path, comments=["%", "#", "y+"], delimiter=delimiter).T
    table = GivenProfiles(name="a", path=str(path), columns=columns, friction_reynolds=reynolds)
    curves = read_profiles([table]).curves
    for quantity in columns.keys() - {"y", "y_plus"}:
        values = truth[columns[quantity] - 1]
        if quantity in ("uu", "vv", "ww"):
            quantity, values = f"{quantity[0]}_rms", np.sqrt(values.clip(min=0))
        assert np.array_equal(np.abs(curves[quantity][1]), np.abs(values))
