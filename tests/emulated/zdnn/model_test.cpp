// The software model itself, against the facts that IBM's sources give.

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "model/cells.h"

namespace zdnn_model {
namespace {

struct Owned {
  Owned(std::uint32_t rows, std::uint32_t columns) : values(std::size_t{rows} * columns) {
    zdnn_init_pre_transformed_desc(k2D, kFp32, &host, rows, columns);
    EXPECT_EQ(zdnn_generate_transformed_desc(&host, &sticks), kOk);
    allocated = zdnn_init_ztensor_with_malloc(&host, &sticks, &tensor);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (allocated == kOk) zdnn_free_ztensor_buffer(&tensor);
  }
  Status load() { return zdnn_transform_ztensor(&tensor, values.data()); }

  std::vector<float> values;
  Desc host{}, sticks{};
  Tensor tensor{};
  Status allocated;
};

TEST(Model, RoundsAsDlFloat16) {
  const std::pair<float, std::uint16_t> known[] = {{1, 0x3E00},
                                                   {-2, 0xC000},
                                                   {1 + 0x1p-10F, 0x3E01},
                                                   {65504, 0x5E00},
                                                   {0x1p-31F, 0},
                                                   {8573157376.0F, 0x7FFE},
                                                   {8577351680.0F, 0x7FFF},
                                                   {INFINITY, 0x7FFF},
                                                   {NAN, 0x7FFF}};
  for (const auto& [value, cell] : known) EXPECT_EQ(encode(value), cell) << value;
  for (std::uint16_t cell = 0; cell < kNinf; ++cell) ASSERT_EQ(encode(decode(cell)), cell);
  EXPECT_EQ(decode(1), 0x1p-31F * (1 + 0x1p-9F));
}

TEST(Model, LaysOutBigEndianSticksWithPoisonedPadding) {
  keel_model_reset("z16");
  Owned matrix(33, 65);
  matrix.values.back() = -2;
  ASSERT_EQ(matrix.load(), kOk);
  EXPECT_EQ(matrix.tensor.buffer_size, 16384U);
  const auto* last = static_cast<const std::uint8_t*>(matrix.tensor.buffer) + 12288;
  EXPECT_EQ(std::vector(last, last + 4), (std::vector<std::uint8_t>{0xC0, 0, 0xFF, 0xFF}));
}

TEST(Model, OneBadValueGivesEitherStatus) {
  for (const auto& [profile, rows, status] :
       {std::tuple{"z16", 64, kConvertFailure}, {"z17", 32, kConvertFailure}, {"z17", 64, kRangeViolation}}) {
    keel_model_reset(profile);
    Owned matrix(rows, 64);
    matrix.values[5] = 1e10F;
    EXPECT_EQ(matrix.load(), status);
    EXPECT_EQ(matrix.tensor.is_transformed, status == kRangeViolation);
    zdnn_reset_ztensor(&matrix.tensor);
    EXPECT_EQ(zdnn_transform_ztensor_with_saturation(&matrix.tensor, matrix.values.data()), kOk);
    EXPECT_EQ(Cell(matrix.tensor, 0, 0, 0, 5).get(), 0x7FFE);
  }
}

TEST(Model, OnlyAZ17Transposes) {
  for (const auto& [profile, status] : {std::pair{"z16", kUnavailableFunction}, {"z17", kOk}}) {
    keel_model_reset(profile);
    Owned x(1, 2), weight(1, 2), bias(1, 1), out(1, 1);
    x.values = {1, 2};
    weight.values = {3, 4};
    bias.values = {5};
    for (Owned* operand : {&x, &weight, &bias}) ASSERT_EQ(operand->load(), kOk);
    ASSERT_EQ(zdnn_matmul_transpose_op(&x.tensor, &weight.tensor, &bias.tensor, false, true, 0, &out.tensor),
              status);
    if (status != kOk) continue;
    EXPECT_EQ(zdnn_transform_origtensor(&out.tensor, out.values.data()), kOk);
    EXPECT_EQ(out.values[0], 16);
  }
}

TEST(Model, CountsMisuse) {
  keel_model_reset("tiny");
  EXPECT_EQ(Owned(97, 1).allocated, kInvalidShape);
  Owned x(2, 3), weight(4, 5), bias(1, 5), out(2, 5);
  const auto multiply = [&] {
    return zdnn_matmul_op(&x.tensor, &weight.tensor, &bias.tensor, 0, &out.tensor);
  };
  EXPECT_EQ(multiply(), kInvalidState);
  for (Owned* operand : {&x, &weight, &bias}) ASSERT_EQ(operand->load(), kOk);
  EXPECT_EQ(x.load(), kInvalidState);
  EXPECT_EQ(multiply(), kInvalidShape);
  --out.tensor.buffer_size;
  EXPECT_EQ(multiply(), kInvalidBuffer);
  const Tensor foreign{.buffer = out.values.data()};
  EXPECT_EQ(zdnn_free_ztensor_buffer(&foreign), kInvalidBuffer);
  EXPECT_EQ(keel_model_count("misuse"), 6U);
  keel_model_reset("absent");
  EXPECT_NE(Owned(1, 1).allocated, kOk);
  EXPECT_EQ(keel_model_count("misuse"), 1U);
  keel_model_reset("z16");
}

}  // namespace
}  // namespace zdnn_model
