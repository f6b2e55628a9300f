// The two formats that the harness reads: .npy files and suites.
#include "harness/npy.hpp"
#include "harness/numbers.hpp"
#include "harness/suite.hpp"
#include "support.hpp"

namespace heddle::harness {
namespace {

using namespace std::string_literals;
using test::throws;

NpyMatrix npy(const std::string& dictionary, const std::string& data, char version = 1,
              AlsoTake also = AlsoTake::nothing) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(dictionary.size());
  length[1] = static_cast<char>(dictionary.size() >> 8);
  std::istringstream in("\x93NUMPY"s + version + '\0' + length + dictionary + data);
  return read_npy(in, also);
}

std::string header(const std::string& descr, const std::string& shape) {
  return "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }  \n";
}

double element(const HostMatrix& matrix, i64 i) {
  return decode(matrix.type, load_bits(bits(matrix.type), matrix.bytes.data(), i));
}

TEST(Npy, ReadsEveryVersionAndByteOrder) {
  for (const char version : {'\1', '\2', '\3'}) {
    for (const NpyMatrix& file : {npy(header("'<f2'", "(1, 2)"), "\x00\x3c\x00\xc0"s, version),
                                  npy(header("u'>f2'", "(1L, 2L)"), "\x3c\x00\xc0\x00"s, version),
                                  npy(header("'>i2'", "(1,2,)"), "\x00\x01\xff\xfe"s, version)}) {
      const HostMatrix matrix = convert(file, Type::bf16);
      EXPECT_EQ(matrix.cols, 2);
      EXPECT_EQ(element(matrix, 0), 1);
      EXPECT_EQ(element(matrix, 1), -2);
    }
  }
  const NpyMatrix fortran = npy(R"({"shape":(2,2),"fortran_order":True,"descr":"|u1"})", "\1\2\3\4");
  EXPECT_EQ(convert(fortran, Type::u8).order, Order::col);
}

TEST(Npy, ReadsVectorsAndBatchesOnlyWhenAsked) {
  EXPECT_EQ(npy(header("'|u1'", "(3,)"), "abc", 1, AlsoTake::vector).cols, 3);
  EXPECT_EQ(npy(header("'|u1'", "()"), "a", 1, AlsoTake::vector).bytes.size(), 1U);
  const std::string fortran = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 1)}";
  const HostMatrix batch = convert(npy(fortran, "\1\4\2\5\3\6", 1, AlsoTake::batch), Type::f16);
  EXPECT_EQ(batch.batch, 2);
  for (int i = 0; i < 6; ++i) EXPECT_EQ(element(batch, i), i + 1);
  EXPECT_TRUE(throws([&] { npy(fortran, "abcdef"); }, "3-dimensional"));
}

TEST(Npy, RefusesWithTheCause) {
  EXPECT_TRUE(throws([] { npy(header("'<f2'", "(2, 2)"), "abc"); }, "should take 8 bytes, but only 3"));
  EXPECT_TRUE(throws([] { npy(header("'<f8'", "(100000, 1000000)"), ""); }, "cut short"));
  EXPECT_TRUE(throws([] { npy(header("'<f8'", "(1000000, 1000000)"), ""); }, "limit of 1 TiB"));
  EXPECT_TRUE(throws([] { npy(header("'|u1'", "(1, 1)") + "a", "b"); }, "only spaces after the dictionary"));
  EXPECT_TRUE(throws([] { npy(header("'\x1b" + std::string(2000, 'x') + "'", "(1, 1)"), ""); }, "...', is not one of"));
  EXPECT_TRUE(throws([] { npy(header("'<f1'", "(1, 1)"), ""); }, "--type"));
  EXPECT_TRUE(throws([] { npy(header("'<f8'", "(2000000000, 2000000000)"), ""); }, "limit of 1 TiB"));
  EXPECT_TRUE(throws([] { npy(header("'<f2'", "(-1, 2)"), ""); }, "an extent"));
  EXPECT_TRUE(throws([] { npy(header("'<f2'", "(2,)"), "abcd"); }, "1-dimensional"));
  EXPECT_TRUE(throws([] { npy(header("'<c8'", "(1, 1)"), ""); }, "'<c8'"));
  EXPECT_TRUE(throws([] { npy(header("'|V2'", "(1, 1)"), ""); }, "--type"));
  EXPECT_TRUE(throws([] { npy(header("[('x', '<f4')]", "(1, 1)"), ""); }, "records"));
  EXPECT_TRUE(throws([] { npy("{'descr': '<f2'}", ""); }, "lacks"));
  EXPECT_TRUE(throws([] { npy("{}", "", 4); }, "version is 4.0"));
  const std::string whole = header("'<f2'", "(1, 1)");
  for (std::size_t size = 0; size <= whole.find('}'); ++size) {
    EXPECT_TRUE(throws([&] { npy(whole.substr(0, size), "ab"); }, "malformed")) << size;
  }
}

TEST(Npy, ConversionNeverOverflowsSilently) {
  EXPECT_TRUE(throws([] { convert(npy(header("'<i4'", "(1, 2)"), "\0\0\0\0\0\0\2\0"s), Type::f16); },
                     "[0, 1], 131072, does not fit f16"));
  EXPECT_TRUE(throws([] { convert(npy(header("'<f2'", "(1, 1)"), "\x00\x38"s), Type::s8); }, "0.5, does not fit s8"));
}

TEST(Npy, WritesWhatNumPyWouldAndWidensBf16) {
  const test::ScratchFolder folder;
  write_npy(folder / "d.npy", {Type::bf16, 1, 1, Order::row, {std::byte{0x80}, std::byte{0x3f}}});
  const std::string dictionary = "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1), }";
  EXPECT_EQ(test::read(folder / "d.npy"),
            "\x93NUMPY\1\0v\0"s + dictionary + std::string(117 - dictionary.size(), ' ') + "\n\0\0\x80\x3f"s);
}

TEST(Npy, WritesAndReadsAsManyDimensionsAsNumPyHas) {
  const test::ScratchFolder folder;
  std::vector<std::int64_t> shape(64, 1);
  write_npy(folder / "d.npy", {Type::u8, 1, 1, Order::row, {std::byte{7}}}, shape);
  const NpyMatrix file = read_npy(folder / "d.npy", AlsoTake::any);
  EXPECT_EQ(file.shape, shape);
  EXPECT_EQ(file.bytes, std::vector{std::byte{7}});
  shape.push_back(1);
  write_npy(folder / "d.npy", {Type::u8, 1, 1, Order::row, {std::byte{7}}}, shape);
  EXPECT_TRUE(throws([&] { read_npy(folder / "d.npy", AlsoTake::any); }, "limit of 64 dimensions"));
}

TEST(Npy, EveryTrueIsOne) {
  const HostMatrix truths = convert(npy(header("'|b1'", "(1, 3)"), "\0\1\xff"s), Type::s8);
  EXPECT_EQ(truths.bytes, (std::vector{std::byte{0}, std::byte{1}, std::byte{1}}));
}

TEST(Suite, ReadsWhatSpreadsheetsSave) {
  const std::string clean = "group\ttype\tm\tn\tk\ta\tb\nsquare\tbf16\t4096\t16\t65536\trow\tcol\n";
  std::string utf16 = "\xff\xfe";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& text : {
           clean,
           utf16,
           "\xef\xbb\xbfGroup,Type,M,N,K,A,B\r\nSquare,BF16,4096,16,65536,Row,COL\r\n,,,,,,\r\n"s,
           "sep=;\rMy \"suite\r\rb;a;k;n;m;type;group;;\rcol;row;65.536;16,0;4\xc2\xa0"
           "096;bf16;square;;"s,
           "# why\ngroup, type, m, n, k, a, b\n# not\n\"square\", bf16 ,\"4,096\",16.0,65536,row,col"s,
           "A 3\" title,\"in two\n" + clean + std::string(16384, '\t'),
           "group;type;m;n;k;a;b\nsquare;bf16;4.096E+03;1,600e+1;6.5536E+04;row;col"s,
           "group  type m    n  k     a   b\nsquare bf16 4096 16 65536 row col  \n\n"s,
       }) {
    const std::vector<SuiteRow> rows = parse_suite(text);
    ASSERT_EQ(rows.size(), 1U) << text;
    EXPECT_EQ(rows[0].group + " " + rows[0].problem.label(), "square 4096x16x65536 bf16 row col") << text;
  }
}

TEST(Suite, KeepsOtherColumns) {
  const SuiteRow row = parse_suite("type,m,n,k,a,b,note\ns8,1,2,3,col,row,\"a, \"\"b\"\"\nc\"\n").at(0);
  EXPECT_EQ(row.other_columns.at(0), std::pair("note"s, "a, \"b\"\nc"s));
}

TEST(Suite, SplitsPlansAtSpaces) {
  const std::vector<SuiteRow> rows =
      parse_suite("type,m,n,k,a,b,Plans\ns8,1,2,3,col,row,\"64x8,swap=1  64x64\"\ns8,1,2,3,col,row\n");
  EXPECT_EQ(rows.at(0).plans, (std::vector{"64x8,swap=1"s, "64x64"s}));
  EXPECT_TRUE(rows.at(1).plans.empty());
}

TEST(Suite, RefusesWithTheLine) {
  const auto row = [](const std::string& cells) { return [=] { parse_suite("type,m,n,k,a,b\n\n" + cells); }; };
  EXPECT_TRUE(throws(row("f17,1,1,1,row,row"), "line 3: the type 'f17'"));
  EXPECT_TRUE(throws(row("\x1b" + std::string(2000, 'f') + ",1,1,1,row,row"), "f...' is not one of"));
  EXPECT_TRUE(throws(row("f16,1.05E+06,1,1,row,row"), "not all the digits"));
  EXPECT_TRUE(throws(row("f16,1.05E+01,1,1,row,row"), "m is '1.05E+01'"));
  EXPECT_TRUE(throws(row("f16,0,1,1,row,row"), "m is '0'"));
  EXPECT_TRUE(throws(row("f16,1,1.5,1,row,row"), "n is '1.5'"));
  EXPECT_TRUE(throws(row("f16,1,1,4.000,row,row"), "ambiguous"));
  EXPECT_TRUE(throws(row("f16,1,1,1,row"), "'b' is empty"));
  EXPECT_TRUE(throws(row("f16,4,096,1,1,row,row"), "7 cells but 6 columns"));
  EXPECT_TRUE(throws(row("\"f16,1"), "never closed"));
  EXPECT_TRUE(throws(row(""), "no rows"));
  EXPECT_TRUE(throws([] { parse_suite("m,n,k,a,b"); }, "no column 'type'"));
  EXPECT_TRUE(throws([] { parse_suite(""); }, "heading"));
}

TEST(Shape, IsThreePositiveExtents) {
  EXPECT_EQ(parse_shape("1X22x333").shape(), "1x22x333");
  for (const char* bad : {"", "1x2", "1x2x", "1x2x3x4", "1 x2x3", "axbxc"}) {
    EXPECT_TRUE(throws([&] { parse_shape(bad); }, "not a shape")) << bad;
  }
  for (const char* bad : {"0x1x1", "1x-1x1", "1x1x99999999999999999999"}) {
    EXPECT_TRUE(throws([&] { parse_shape(bad); }, "must be 1 to")) << bad;
  }
}

}  // namespace
}  // namespace heddle::harness
