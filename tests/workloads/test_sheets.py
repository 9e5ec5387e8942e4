from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.workloads import TensorSpec, Workload, build, load, save

CLEAN = "op,shape,dtype,dim,diagonal\ncat,4x8,bfloat16,1,\ntriu,2x16x16,float32,,-1\n"
MEANT = [
    Workload.of("cat", [TensorSpec((4, 8), "bfloat16", count=2)], dim=1, name="cat bfloat16 2 of 4×8, dim=1"),
    Workload.of("triu", TensorSpec((2, 16, 16)), diagonal=-1, name="triu float32 2×16×16, diagonal=-1"),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheets") / "shapes.CSV"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " | ").replace("\n", "\r"),
        CLEAN.replace("x", " × ").encode("cp1252"),
        "sep=,\nMy shapes, March (draft\n,,,,\n" + CLEAN.replace("\n", ",,\n\n,,,\n"),
        CLEAN.replace("4x8", "(4, 8)").replace("2x16x16", "[2,16,16]"),
        CLEAN.replace("4x8", '"(4, 8)"').replace("2x16x16", "torch.Size([2, 16, 16])"),
        CLEAN.replace("4x8", '"4,8"').replace("2x16x16", "2 16 16"),
        CLEAN.replace("bfloat16", "bf16").replace("float32", "").replace(",1,", ",1.0,-").replace("-1", "−1"),
        CLEAN.replace("bfloat16", "torch.bfloat16").replace("cat", "torch.concat"),
        CLEAN.replace("op,shape,dtype,dim", "Operation, Size, Data type, Axis") + "# the end\n",
        CLEAN.replace("dtype,dim", "Precision,Dim (axis)")
        .replace("-1", "\u20131")
        .replace("triu", "aten::triu"),
        "|op|shape|dtype|dim|diagonal|\n|--|:-:|--|--|--|\n|cat|4x8|bf16|1||\n|triu|2x16x16|||-1|\n",
        "," + CLEAN.replace("cat", "0,cat").replace("triu", "1,triu"),
        CLEAN.replace("triu", "op,shape,dtype,dim,diagonal\ntriu"),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_typed_or_saved(read, content):
    assert read(content) == MEANT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_name_survives_every_promised_encoding(read, encoding):
    for name in ("é", "Größe ½ ±3°", "“a” – €5", *(["−1", "注意 😀"] if encoding != "cp1252" else [])):
        for title in ("", "Größen – März\n"):
            assert read(f"{title}op,shape,name\ncat,4×8,{name}\n".encode(encoding))[0].name == name


@pytest.mark.parametrize("cell", ["4x8 + 4x3", "4x8; 4x3", '"4x8, 4x3"', "(4, 8) (4, 3)", "[(4, 8), (4, 3)]"])
def test_a_cell_can_hold_several_shapes(read, cell):
    (workload,) = read(f"op,shape,dim\ncat,{cell},1")
    assert workload.args == ((TensorSpec((4, 8)), TensorSpec((4, 3))),)


def test_a_numbered_row_is_no_comment(read):
    assert [row.name for row in read("name,op,shape\n#1,cat,4\n# 2,cat,4\n#3,cat,4")] == ["#1", "#3"]


def test_the_other_columns(read):
    header = "name,group,op,shape,count,layout,backward,calls,Owner"
    (workload,) = read(f"{header}\n=1+1,g,cat,1x2x3x4,5,Channels last,yes,12,me")
    spec = TensorSpec((1, 2, 3, 4), count=5, permute=(0, 2, 3, 1), requires_grad=True)
    expected = Workload.of("cat", [spec], name="=1+1", group="g")
    assert workload == replace(expected, backward=True, labels={"owner": "me", "calls": 12})


def test_attention_takes_its_shapes_in_order_and_lengths_for_a_packed_batch(read):
    dense, packed = read(
        "op;shape;causal;GQA;scale;lengths\nSDPA;1x4x3x8 + 1x2x5x8;no;TRUE;0,5;\n"
        "varlen_attention;2x8;yes;;;(3, 1)"
    )
    args, kwargs = build(dense)
    assert [tuple(tensor.shape) for tensor in args] == [(1, 4, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8)]
    assert kwargs == {"is_causal": False, "enable_gqa": True, "scale": 0.5}
    query, _, _, offsets, _, longest, _ = build(packed).args
    assert (query.shape, offsets.tolist(), longest) == ((4, 2, 8), [0, 3, 4], 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cut,4x8", "op: expected one of cat"),
        ("cat,,f32", "shape: the cell is empty"),
        ("cat,4x-8", "shape: expected sizes"),
        ("cat,2**10", "shape: expected sizes"),
        ("cat,__import__('os').getpid()", "shape: expected"),
        ("cat,1.05E+06", "shape: expected sizes"),
        ('cat,"(4, 1,024)"', "shape: '(4, 1,024)' may group digits"),
        ('cat,"(4,1,024)"', "shape: expected sizes"),
        ('cat,"16,384"', "shape: '16,384' could be one size or several: write 16384 or 16x384"),
        ("cat,4x8,float31", "dtype: expected one of"),
        ("cat,4x8,f32,1.5", "dim: expected a whole number"),
        ("cat,4x8,f32,1,2", "diagonal: cat takes none"),
        ("cat,4,8,f32,1,2", "cell 6, '2', has no heading"),
        ('cat,"(4, 16,384)"', "shape: '(4, 16,384)' may group digits"),
        ("cat,(4x16 384)", "shape: '(4x16 384)' may group digits"),
        ('cat,"64,0"', "shape: '64,0' could be one size or two: write 64 or 64x0"),
        ("cat,4x8 +", "shape: expected"),
        ("cumsum,4x8,,2", "dim: 2 needs 3 dims, but the shape has 2"),
        ("triu,4", "shape: a matrix needs 2 dims"),
        ("cumsum,4x8", "dim: cumsum needs one"),
        ("varlen_attention,2x8", "lengths: varlen_attention needs one"),
        ("triu,4x8 + 4x8", "shape: expected one shape"),
        ('cat,"4x8\ncat,4x8', "a quotation mark is not closed"),
    ],
)
def test_an_error_names_the_row_and_the_cause(read, line, message):
    with pytest.raises(ValueError) as caught:
        read(f"Title\n\n{CLEAN}{line}\n")
    assert f"shapes.CSV: row 6: {message}" in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "found no header"),
        (bytes(range(256)), "not text in UTF-8, UTF-16 or Windows-1252"),
        ("op,shape\n", "no rows under the header"),
        ("op,shape,dtpye\ncat,4,f16", "row 1: unknown column 'dtpye': did you mean 'dtype'"),
        ("op,shape,,\ncat,4,8,", "row 2: cell 3, '8', has no heading"),
        ("op,shape,requires_grad\ntril_,4x4,yes", "row 2: backward: an in-place call"),
        ("op,shape,size\ncat,4,4", "two columns for 'shape'"),
        (CLEAN * 20_000, "larger than the limit of 1 MiB"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_sheet_of_shapes_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_only_csv_is_read_and_only_json_written(tmp_path):
    with pytest.raises(ValueError, match="save it as CSV"):
        load(tmp_path / "shapes.xlsx")
    with pytest.raises(ValueError, match="saved as JSON"):
        save(MEANT, tmp_path / "shapes.csv")


@settings(max_examples=150)
@given(st.text('0123456789x,;+ .()[]"\n-e', max_size=20))
def test_any_text_gives_workloads_or_a_value_error(read, text):
    with suppress(ValueError):
        assert read(f"op,shape,dim\ncat,{text}")[0].op == "cat"
