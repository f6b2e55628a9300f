#include "ops/expression/functions.hpp"

#include <algorithm>

namespace heddle::expression {
namespace {

constexpr bool discontinuous = true;
constexpr bool smooth = false;

/// gelu_tanh is x s, where s is the sigmoid of a cubic p. Its second derivative is s (1 - s) (2 p' + x p'' + x p'^2 (1
/// - 2 s)).
constexpr std::string_view dgelu_tanh_slope =
    "{d}*(1-tanh({0}*(0.7978845608028654+0.035677408136300125*{0}*{0}))**2)/"
    "4*(3.1915382432114616+0.856257795271203*{0}*{0}"
    "-{0}*(1.5957691216057308+0.21406444881780075*{0}*{0})**2*tanh({0}*(0.7978845608028654+0.035677408136300125*{0}*{0}"
    ")))";

constexpr Function table[] = {
    {"+", 2, "add({0}, {1})", {"{d}", "{d}"}},
    {"-", 2, "add({0}, -{1})", {"{d}", "-{d}"}},
    {"*", 2, "{0} * {1}", {"{d}*{1}", "{d}*{0}"}},
    {"/", 2, "{0} / {1}", {"{d}/{1}", "-{d}*{y}/{1}"}, 12, smooth, "__fdividef({0}, {1})", 5},
    {"-x", 1, "-{0}", {"-{d}"}, 0},
    {"<", 2, "{0} < {1}", {}, 2, discontinuous},
    {"<=", 2, "{0} <= {1}", {}, 2, discontinuous},
    {">", 2, "{0} > {1}", {}, 2, discontinuous},
    {">=", 2, "{0} >= {1}", {}, 2, discontinuous},
    {"==", 2, "{0} == {1}", {}, 2, discontinuous},
    {"!=", 2, "{0} != {1}", {}, 2, discontinuous},
    {"where", 3, "{0} != 0 ? {1} : {2}", {"", "where({0},{d},0)", "where({0},0,{d})"}},
    {"abs", 1, "fabs({0})", {"{d}*(({0}>0)-({0}<0))"}, 0},
    {"min",
     2,
     "minimum({0}, {1})",
     {"where({0}>{1},0,where({0}<{1},{d},{d}/2))", "where({0}<{1},0,where({0}>{1},{d},{d}/2))"}},
    {"max",
     2,
     "maximum({0}, {1})",
     {"where({0}<{1},0,where({0}>{1},{d},{d}/2))", "where({0}>{1},0,where({0}<{1},{d},{d}/2))"}},
    {"clamp",
     3,
     "clamp({0}, {1}, {2})",
     {"where({0}=={y},{d},0)", "where(({0}<{1})*({1}<{2}),{d},0)", "where(({0}>{2})+({2}<{1}),{d},0)"},
     2},
    {"round", 1, "rint({0})", {"{d}"}, 4, discontinuous},
    {"floor", 1, "floor({0})", {"{d}"}, 4, discontinuous},
    {"ceil", 1, "ceil({0})", {"{d}"}, 4, discontinuous},
    {"sqrt", 1, "sqrt({0})", {"{d}/(2*{y})"}, 12},
    {"rsqrt", 1, "rsqrt({0})", {"-0.5*{d}*{y}**3"}, 6},
    {"exp", 1, "exp({0})", {"{d}*{y}"}, 10, smooth, "fast_exp({0})", 4},
    {"log", 1, "log({0})", {"{d}/{0}"}, 24},
    {"pow", 2, "pow({0}, {1})", {"where({1},{d}*{1}*pow({0},{1}-1),0)", "where({y},{d}*{y}*log({0}),0)"}, 70},
    {"tanh", 1, "tanh({0})", {"{d}*(1-{y}*{y})"}, 18},
    {"erf", 1, "erf({0})", {"{d}*1.1283791670955126*exp(-{0}*{0})"}, 26},
    {"relu", 1, "relu({0})", {"where({0}>0,{d},0)"}},
    {"leaky_relu", 2, "{0} < 0 ? {0} * {1} : {0}", {"where({0}>0,{d},{d}*{1})", "where({0}>0,0,{d}*{0})"}, 2},
    {"sigmoid", 1, "sigmoid({0})", {"{d}*{y}*(1-{y})"}, 8},
    {"silu", 1, "silu({0})", {"{d}*({y}+sigmoid({0})*(1-{y}))"}, 9},
    {"gelu", 1, "gelu({0})", {"{d}*dgelu({0})"}, 48, smooth, "fast_gelu({0})", 11},
    {"dgelu",
     1,
     "dgelu({0})",
     {"{d}*0.3989422804014327*(2-{0}*{0})*exp(-0.5*{0}*{0})"},
     56,
     smooth,
     "fast_dgelu({0})",
     13},
    {"gelu_tanh", 1, "gelu_tanh({0})", {"{d}*dgelu_tanh({0})"}, 11},
    {"dgelu_tanh", 1, "dgelu_tanh({0})", {dgelu_tanh_slope}, 15},
    {"hardswish",
     1,
     "{0} * clamp(fma({0}, Real(1.0 / 6), Real(0.5)), Real(0), Real(1))",
     {"where({0}<=-3,0,where({0}<3,{d}*({0}/3+0.5),{d}))"},
     4},
    {"softplus", 1, "add(relu({0}), log1p(exp(-fabs({0}))))", {"{d}*sigmoid({0})"}, 40},
    {"f32", 1, "number_cast<float>({0})", {"{d}"}, 0},
    {"f16", 1, "number_cast<Real>(number_cast<f16>({0}))", {"{d}"}, 3, discontinuous},
    {"bf16", 1, "number_cast<Real>(number_cast<bf16>({0}))", {"{d}"}, 3, discontinuous},
    {"e4m3", 1, "number_cast<Real>(number_cast<e4m3>({0}))", {"{d}"}, 4, discontinuous},
    {"e5m2", 1, "number_cast<Real>(number_cast<e5m2>({0}))", {"{d}"}, 4, discontinuous},
    {"s8", 1, "number_cast<Real>(number_cast<s8>({0}))", {"{d}"}, 8, discontinuous},
    {"u8", 1, "number_cast<Real>(number_cast<u8>({0}))", {"{d}"}, 8, discontinuous},
};

}  // namespace

std::span<const Function> functions() { return table; }

const Function* find_function(std::string_view name) {
  const auto* const found = std::ranges::find(table, name, &Function::name);
  return found == std::end(table) ? nullptr : found;
}

}  // namespace heddle::expression
