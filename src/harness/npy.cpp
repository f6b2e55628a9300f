// A .npy file is a magic string, a version, a length, a Python dictionary and then the elements.
#include "harness/npy.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <sstream>

#include "harness/file_format.hpp"
#include "harness/numbers.hpp"
#include "harness/problem.hpp"
#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::harness {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";

struct Dtype {
  Type type;
  char kind;
};
constexpr Dtype dtypes[] = {{Type::f16, 'f'}, {Type::f32, 'f'}, {Type::f64, 'f'}, {Type::s8, 'i'},
                            {Type::s32, 'i'}, {Type::u8, 'u'},  {Type::u32, 'u'}};

struct Header {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<std::int64_t>> shape;
};

class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    expect("{");
    while (!take("}")) {
      const std::string key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) throw Error("it holds records, not numbers");
        header.descr = string();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (header.fortran_order == false) expect("False");
      } else if (key == "shape") {
        header.shape = tuple();
      } else {
        malformed("descr, fortran_order or shape");
      }
      if (!take(",") && !rest_.starts_with('}')) malformed("a comma");
    }
    // Anything else here means that the header's length is wrong, which would shift every element.
    if (rest_.find_first_not_of(" \t\r\n") != std::string_view::npos) malformed("only spaces after the dictionary");
    return header;
  }

 private:
  [[noreturn]] static void malformed(std::string_view wanted) {
    throw Error("its header is malformed: expected " + std::string(wanted));
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) malformed(token);
  }

  std::string string() {
    take("u");  // Python 2 wrote a Unicode string as u'text'.
    const std::string_view quote = take("'") ? "'" : "\"";
    if (quote != "'" && !take(quote)) malformed("a string");
    const std::string word(rest_.substr(0, rest_.find(quote)));
    rest_.remove_prefix(word.size());
    expect(quote);
    return word;
  }

  std::vector<std::int64_t> tuple() {
    std::vector<std::int64_t> extents;
    expect("(");
    while (!take(")")) {
      if (extents.size() == most_npy_dimensions) {
        throw Error("its array is past the limit of " + std::to_string(most_npy_dimensions) + " dimensions");
      }
      std::int64_t& extent = extents.emplace_back();
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc{} || extent < 0 || extent > largest_extent) {
        malformed("an extent of 0 to " + std::to_string(largest_extent));
      }
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      take("L");  // Python 2 wrote a long integer as 4L.
      if (!take(",") && !rest_.starts_with(')')) malformed("a comma");
    }
    return extents;
  }

  std::string_view rest_;
};

/// The bytes from here to the end, or nothing for a pipe, which cannot be measured.
std::optional<std::size_t> bytes_left(std::istream& in) {
  std::streambuf& buffer = *in.rdbuf();
  const std::streamoff here = buffer.pubseekoff(0, std::ios::cur, std::ios::in);
  const std::streamoff end = here < 0 ? -1 : std::streamoff{buffer.pubseekoff(0, std::ios::end, std::ios::in)};
  if (end < 0) return std::nullopt;
  buffer.pubseekpos(here, std::ios::in);
  return std::max(end - here, std::streamoff{0});
}

// A false header must not make this take more memory than the file has data. So a file is measured first, and a
// pipe's buffer grows only as its bytes arrive.
template <class Bytes>
Bytes read_bytes(std::istream& in, std::size_t count, const char* what) {
  const auto cut_short = [&](std::size_t found) {
    return Error(std::string("it is cut short: ") + what + " should take " + std::to_string(count) +
                 " bytes, but only " + std::to_string(found) + " are there");
  };
  const std::optional<std::size_t> left = bytes_left(in);
  if (left && *left < count) throw cut_short(*left);
  Bytes bytes;
  while (bytes.size() < count) {
    const std::size_t have = bytes.size();
    bytes.resize(left ? count : std::min(count, 2 * have + (std::size_t{1} << 20)));
    if (!in.read(reinterpret_cast<char*>(&bytes[have]), static_cast<std::streamsize>(bytes.size() - have))) {
      throw cut_short(have + static_cast<std::size_t>(in.gcount()));
    }
  }
  return bytes;
}

/// `start` is what has been read of the file so far.
[[noreturn]] void refuse_other_format(std::istream& in, std::string start) {
  std::string more(format_signature_bytes, '\0');
  in.read(more.data(), static_cast<std::streamsize>(more.size()));
  start.append(more, 0, static_cast<std::size_t>(in.gcount()));
  if (start.empty()) throw Error("it is empty");
  const std::optional<FileFormat> format = recognise_format(start);
  if (!format) throw Error("it is not a .npy file");
  throw Error("it is " + std::string(format->name) + ", not a .npy file" +
              (format->holds == FileFormat::Holds::arrays ? "; load it, and save each matrix with numpy.save" : ""));
}

Header read_header(std::istream& in) {
  std::string start(magic.size(), '\0');
  in.read(start.data(), static_cast<std::streamsize>(start.size()));
  start.resize(static_cast<std::size_t>(in.gcount()));
  if (start != magic) refuse_other_format(in, start);
  const auto version = read_bytes<std::vector<u8>>(in, 2, "the version");
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    throw Error(text("its version is ", int{version[0]}, ".", int{version[1]}, "; versions 1.0 to 3.0 are known"));
  }
  std::size_t length = 0;
  const auto field = read_bytes<std::vector<u8>>(in, version[0] == 1 ? 2 : 4, "the header's length");
  std::memcpy(&length, field.data(), field.size());
  if (length > largest_npy_header) {
    throw Error("its header is past the limit of " + std::to_string(largest_npy_header) + " bytes");
  }
  return HeaderParser(read_bytes<std::string>(in, length, "the header")).parse();
}

double element(const NpyMatrix& matrix, std::optional<Type> type, i64 index) {
  if (type) return decode(*type, load_bits(bits(*type), matrix.bytes.data(), index));
  u64 stored = 0;
  const auto size = static_cast<std::size_t>(matrix.element_bytes);
  std::memcpy(&stored, &matrix.bytes[static_cast<std::size_t>(index) * size], size);
  const int spare_bits = 64 - 8 * matrix.element_bytes;
  if (matrix.kind == 'b') return stored != 0 ? 1 : 0;
  if (matrix.kind == 'i') return static_cast<double>(static_cast<i64>(stored << spare_bits) >> spare_bits);
  return static_cast<double>(stored);
}

// In Fortran order the batch's index runs fastest. This makes it the slowest, and leaves each matrix in column order.
void separate_matrices(NpyMatrix& matrix) {
  std::vector<std::byte> apart(matrix.bytes.size());
  const i64 each = matrix.rows * matrix.cols;
  for (i64 i = 0; i < matrix.batch * each; ++i) {
    const int width = 8 * matrix.element_bytes;
    store_bits(width, apart.data(), i % matrix.batch * each + i / matrix.batch,
               load_bits(width, matrix.bytes.data(), i));
  }
  matrix.bytes = std::move(apart);
}

/// Puts an array of any rank in C order.
void from_fortran_order(NpyMatrix& matrix) {
  std::vector<std::byte> ordered(matrix.bytes.size());
  const int width = 8 * matrix.element_bytes;
  for (i64 from = 0; from < matrix.rows * matrix.cols; ++from) {
    i64 rest = from, to = 0;
    for (const std::int64_t extent : matrix.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    store_bits(width, ordered.data(), to, load_bits(width, matrix.bytes.data(), from));
  }
  matrix.bytes = std::move(ordered);
  matrix.order = Order::row;
}

/// The extents of a matrix whose columns are the last dimension, and whose rows are all the others.
std::vector<std::int64_t> as_matrix(const std::vector<std::int64_t>& shape) {
  std::int64_t rows = 1;
  for (std::size_t d = 0; d + 1 < shape.size(); ++d) {
    rows *= shape[d];
    if (rows > largest_extent)
      throw Error("its leading dimensions have over " + std::to_string(largest_extent) + " elements");
  }
  return {rows, shape.empty() ? 1 : shape.back()};
}

}  // namespace

std::string NpyMatrix::dtype() const {
  if (kind == 'b') return "bool";
  const std::string integer = kind == 'u' ? "uint" : "int";
  return (kind == 'f' ? "float" : integer) + std::to_string(8 * element_bytes);
}

std::optional<Type> NpyMatrix::type() const {
  for (const Dtype& dtype : dtypes) {
    if (dtype.kind == kind && bits(dtype.type) == 8 * element_bytes) return dtype.type;
  }
  return std::nullopt;
}

NpyMatrix read_npy(std::istream& in, AlsoTake also) {
  const Header header = read_header(in);
  if (!header.descr || !header.fortran_order || !header.shape) {
    throw Error("its header lacks descr, fortran_order or shape");
  }
  std::string_view code = *header.descr;
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>=|") == 0) code.remove_prefix(1);
  constexpr std::string_view known[] = {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"};
  if (std::ranges::count(known, code) == 0) {
    // NumPy's extensions save bf16 and fp8 under these codes, which do not say which type it was.
    const bool extension = code.starts_with('V') || code == "f1";
    throw Error("its dtype, " + in_quotes(*header.descr) +
                ", is not one of NumPy's integers or floats of up to 64 bits" +
                (extension ? "; save bf16 or fp8 as float32 and pass --type" : ""));
  }
  std::vector<std::int64_t> shape = also == AlsoTake::any ? as_matrix(*header.shape) : *header.shape;
  if (shape.size() < (also == AlsoTake::vector ? 0 : 2) || shape.size() > (also == AlsoTake::batch ? 3 : 2)) {
    throw Error("its array is " + std::to_string(shape.size()) + "-dimensional, but a matrix has 2 dimensions" +
                (also == AlsoTake::batch ? " and a batch 3" : ""));
  }
  shape.insert(shape.begin(), 3 - shape.size(), 1);

  NpyMatrix matrix = {code[0], code[1] - '0', shape[1],     shape[2], *header.fortran_order ? Order::col : Order::row,
                      {},      shape[0],      *header.shape};
  const std::size_t size = bytes_of(Type::u8, matrix.rows, matrix.cols, matrix.batch) * matrix.element_bytes;
  if (size > largest_matrix_bytes) throw Error("its array is past the limit of 1 TiB");
  matrix.bytes = read_bytes<std::vector<std::byte>>(in, size, "the elements");
  for (auto at = matrix.bytes.begin(); big_endian && at != matrix.bytes.end(); at += matrix.element_bytes) {
    std::reverse(at, at + matrix.element_bytes);
  }
  if (also == AlsoTake::any && matrix.order == Order::col) from_fortran_order(matrix);
  if (matrix.batch > 1 && matrix.order == Order::col) separate_matrices(matrix);
  return matrix;
}

NpyMatrix read_npy(const std::filesystem::path& path, AlsoTake also) {
  std::ifstream in(path, std::ios::binary);
  if (in.is_open()) in.peek();
  if (!in.is_open() || in.bad())
    throw Error("cannot read " + path.string() + ": " + std::generic_category().message(errno));
  try {
    return read_npy(in, also);
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

HostMatrix convert(NpyMatrix matrix, Type type) {
  const auto fits = [](Type as, double value, double rounded) {
    if (is_integer(as) || as == Type::e8m0) return rounded == value;
    // From 7 on, an e2m1 would round to 8, which it lacks.
    return as == Type::e2m1 ? std::fabs(value) < 7 : !is_finite(value) || is_finite(rounded);
  };
  HostMatrix result = {type, matrix.rows, matrix.cols, matrix.order, {}, matrix.batch};
  const std::optional<Type> own_type = matrix.type();
  if (own_type == type) {
    result.bytes = std::move(matrix.bytes);
    return result;
  }
  result.bytes.resize(bytes_of(type, matrix.rows, matrix.cols, matrix.batch));
  const i64 each = matrix.rows * matrix.cols;
  for (i64 i = 0; i < matrix.batch * each; ++i) {
    const double value = element(matrix, own_type, i);
    const u64 stored = encode(type, value);
    if (!fits(type, value, decode(type, stored))) {
      const bool by_rows = matrix.order == Order::row;
      std::ostringstream words;
      words << "the element at [" << (matrix.batch > 1 ? std::to_string(i / each) + ", " : "")
            << (by_rows ? i % each / matrix.cols : i % matrix.rows) << ", "
            << (by_rows ? i % matrix.cols : i % each / matrix.rows) << "], " << value << ", does not fit "
            << heddle::name(type);
      throw Error(words.str());
    }
    store_bits(bits(type), result.bytes.data(), i, stored);
  }
  return result;
}

void write_npy(const std::filesystem::path& path, const HostMatrix& matrix, bool as_batch) {
  std::vector<std::int64_t> shape = {matrix.rows, matrix.cols};
  if (as_batch || matrix.batch != 1) shape.insert(shape.begin(), matrix.batch);
  write_npy(path, matrix, shape);
}

void write_npy(const std::filesystem::path& path, const HostMatrix& matrix, const std::vector<std::int64_t>& shape) {
  const Dtype* dtype = std::ranges::find(dtypes, matrix.type, &Dtype::type);
  if (dtype == std::end(dtypes)) {
    HostMatrix wide = {Type::f32, matrix.rows, matrix.cols, matrix.order, {}, matrix.batch};
    wide.bytes.resize(bytes_of(Type::f32, matrix.rows, matrix.cols, matrix.batch));
    for (i64 i = 0; i < matrix.batch * matrix.rows * matrix.cols; ++i) {
      const double value = decode(matrix.type, load_bits(bits(matrix.type), matrix.bytes.data(), i));
      store_bits(bits(Type::f32), wide.bytes.data(), i, encode(Type::f32, value));
    }
    write_npy(path, wide, shape);
    return;
  }
  std::ostringstream dictionary;
  dictionary << "{'descr': '" << (bits(matrix.type) == 8 ? '|' : '<') << dtype->kind << detail::bytes_of(matrix.type, 1)
             << "', 'fortran_order': " << (matrix.order == Order::row ? "False" : "True") << ", 'shape': (";
  for (std::size_t d = 0; d < shape.size(); ++d) dictionary << (d == 0 ? "" : ", ") << shape[d];
  dictionary << (shape.size() == 1 ? ",), }" : "), }");
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  std::string header = dictionary.str();
  const std::size_t prefix = magic.size() + 4;
  header.resize(round_up(prefix + header.size() + 1, std::size_t{64}) - prefix, ' ');
  header.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  runtime::write_file(
      path,
      {magic, version_and_length, header, {reinterpret_cast<const char*>(matrix.bytes.data()), matrix.bytes.size()}});
}

}  // namespace heddle::harness
