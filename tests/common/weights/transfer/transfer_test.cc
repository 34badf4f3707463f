// The hash, the delta's code, and the files and broadcasts that carry them.
#include <fstream>
#include <future>
#include <random>
#include <set>

#include "common/base/files.h"
#include "common/weights/transfer/broadcast_group.h"
#include "common/weights/transfer/delta_code.h"
#include "common/weights/transfer/weight_files.h"
#include "common/weights/transfer/weight_hash.h"
#include "gmock/gmock.h"
#include "tests/support/groups.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

at::Device TestDevice() {
  const char* name = std::getenv("HONE_TEST_DEVICE");
  return at::Device(name != nullptr ? name : "cpu");
}

std::span<const uint8_t> Bytes(const Tensor& code) {
  return {code.const_data_ptr<uint8_t>(), code.nbytes()};
}

// With `large`, one tensor takes two buckets.
WeightImage RandomImage(bool large = false) {
  at::manual_seed(1);
  WeightImage image = WeightImage::Allocate(
      WeightLayout::Of({{"c", at::kFloat, {7}},
                        {"a", at::kBFloat16, {33, 5}},
                        {"b", at::kBFloat16, {large ? kBucketBytes / 2 + 1001 : 5000}}}),
      at::kCPU);
  for (const auto& [name, view] : image.Views()) view.view(-1).view(at::kByte).random_();
  image.hash = HashImage(image);
  return image;
}

WeightImage Clone(WeightImage image) {
  for (Tensor& part : image.parts) part = part.clone();
  return image;
}

// The next version, in which one word in 50 of "b" has moved.
std::pair<WeightImage, WeightDelta> Step(const WeightImage& before) {
  WeightImage after = Clone(before);
  after.Views().at("b").view(at::kShort).slice(0, before.version.step(), INT64_MAX, 50).add_(1);
  after.version.set_step(before.version.step() + 1);
  after.hash = HashImage(after);
  DeltaCoder coder(before.version.step(), before.layout->bytes);
  for (size_t i = 0; i < after.parts.size(); ++i) {
    coder.Add(before.parts[i], after.parts[i].to(TestDevice()));
  }
  return {after, std::move(coder).Finish().value()};
}

bool Same(const WeightImage& a, const WeightImage& b) {
  return a.version.step() == b.version.step() && a.hash == b.hash &&
         std::ranges::equal(a.parts, b.parts, [](auto& x, auto& y) { return x.equal(y); });
}

TEST(WeightHash, IsTheSameOnEveryPathAndSeesEveryBitPlaceAndName) {
  const WeightImage large = RandomImage(/*large=*/true);
  uint64_t with_aten = 0;
  for (size_t i = 0; i < large.parts.size(); ++i) {
    with_aten += HashPartWithAten(large.layout->parts[i], large.parts[i].to(TestDevice()));
  }
  EXPECT_EQ(with_aten, large.hash);

  WeightImage image = RandomImage();
  std::set<uint64_t> hashes = {image.hash};
  auto* words = static_cast<uint64_t*>(image.parts[0].data_ptr());
  for (int bit = 0; bit < 64; ++bit) {
    for (const int word : {0, 1, 0}) {  // a sum of products would miss two top bits
      words[word] ^= uint64_t{1} << bit;
      EXPECT_TRUE(hashes.insert(HashImage(image)).second);
    }
    words[1] ^= uint64_t{1} << bit;
  }
  std::swap(words[0], words[1]);
  EXPECT_TRUE(hashes.insert(HashImage(image)).second);
  PartLayout renamed = image.layout->parts[0];
  renamed.tensors[0].name = "A";
  EXPECT_TRUE(hashes.insert(HashPart(renamed, image.parts[0])).second);
}

TEST(DeltaCode, RestoresAnyChangesAndIsTheSameOnEveryPath) {
  at::manual_seed(2);
  for (const int64_t words : {32, 96, 4096, 600'032}) {
    for (const double share : {0.0, 1e-4, 1.0 / 255, 0.03, 1.0}) {
      for (const int reach : {2, 131, 32768}) {
        SCOPED_TRACE(testing::Message() << words << " " << share << " " << reach);
        const Tensor before = at::randint(-32768, 32768, {words}, at::kShort);
        const Tensor steps = at::randint(-reach, reach, {words}, at::kShort);
        const Tensor after = (before + steps * at::rand({words}).lt(share)).view(at::kByte);
        const Tensor bucket = before.view(at::kByte);
        const Tensor code = CodeChanges(bucket, after);
        EXPECT_TRUE(code.equal(CodeChangesWithAten(bucket, after.to(TestDevice()))));
        ASSERT_TRUE(ApplyChanges(Bytes(code), bucket));
        EXPECT_TRUE(bucket.equal(after));
      }
    }
  }
}

TEST(DeltaCoder, TakesSmallStepsInBf16ButGivesUpOnFp32) {
  at::manual_seed(3);
  // Masters that lie anywhere between two bf16 values, and a step that moves each by the whole lr.
  const Tensor masters = at::randn({1 << 20}) * 0.02;
  const Tensor moved = masters + at::randn_like(masters).sign() * 1e-6;
  const auto code = [&](at::ScalarType type) {
    const Tensor before = masters.to(type).view(at::kByte);
    DeltaCoder coder(0, before.numel());
    coder.Add(before, moved.to(TestDevice(), type).view(at::kByte));
    return std::move(coder).Finish();
  };
  EXPECT_THAT(code(at::kBFloat16).value().codes.numel() / (2.0 * masters.numel()),
              testing::AllOf(testing::Gt(0.01), testing::Lt(0.1)));
  EXPECT_FALSE(code(at::kFloat));
}

TEST(WeightFiles, ASnapshotInShardsAndItsDeltasGiveTheTrainersBytes) {
  const ScratchFolder folder;
  WeightImage image = RandomImage(/*large=*/true);
  const v1::PublishedWeights snapshot = WriteSnapshot(image, folder.path(), kBucketBytes).value();
  EXPECT_EQ(snapshot.more_snapshot_paths_size(), 2);
  WeightImage held;
  EXPECT_EQ(ReadWeights(snapshot, TestDevice(), held).value(), image.layout->bytes);
  EXPECT_TRUE(Same(held, image));
  const auto [next, delta] = Step(image);
  const v1::PublishedWeights published = WriteDelta(next, delta, folder.path()).value();
  EXPECT_LT(std::filesystem::file_size(published.delta_path()), image.layout->bytes / 40);
  ASSERT_TRUE(ReadWeights(published, TestDevice(), held).ok());
  EXPECT_TRUE(Same(held, next));
}

TEST(WeightFiles, NoDamageToADeltaGivesWrongWeights) {
  const ScratchFolder folder;
  const WeightImage image = RandomImage();
  const auto [next, delta] = Step(image);
  const v1::PublishedWeights published = WriteDelta(next, delta, folder.path()).value();
  const std::string whole = ReadFile(published.delta_path()).value();
  std::mt19937 random(4);
  int refused = 0;
  for (size_t place = 0; place < 2 * whole.size(); ++place) {
    std::string text = whole.substr(0, place < whole.size() ? place : whole.size());
    if (place >= whole.size()) text[place - whole.size()] ^= 1 + random() % 255;
    std::ofstream(published.delta_path(), std::ios::binary) << text;
    WeightImage held = Clone(image);
    const bool read = ReadWeights(published, at::kCPU, held).ok();
    EXPECT_TRUE(read ? Same(held, next) : held.empty()) << place;
    refused += !read;
  }
  EXPECT_GT(refused, 2 * whole.size() - 10);
}

TEST(WeightFiles, RefuseTheWrongBaseHashOrFormat) {
  const ScratchFolder folder;
  const WeightImage image = RandomImage();
  const auto [second, delta] = Step(Step(image).first);
  WeightImage held = Clone(image);
  EXPECT_TRUE(absl::IsDataLoss(
      ReadWeights(WriteDelta(second, delta, folder.path()).value(), at::kCPU, held).status()));
  v1::PublishedWeights snapshot = WriteSnapshot(image, folder.path(), INT64_MAX).value();
  snapshot.set_hash(image.hash + 1);
  EXPECT_TRUE(absl::IsDataLoss(ReadWeights(snapshot, at::kCPU, held).status()));
  snapshot.set_format_version(kWeightFormatVersion + 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(ReadWeights(snapshot, at::kCPU, held).status()));
}

TEST(WeightFiles, ATrainerThatWakesLateDoesNotWriteOverItsSuccessor) {
  const ScratchFolder folder;
  WeightImage successor = RandomImage();
  WeightImage late = Step(successor).first;
  late.version = successor.version;
  successor.version.set_epoch(2);
  const v1::PublishedWeights published = WriteSnapshot(successor, folder.path(), INT64_MAX).value();
  ASSERT_TRUE(WriteSnapshot(late, folder.path(), INT64_MAX).ok());
  WeightImage held;
  ASSERT_TRUE(ReadWeights(published, at::kCPU, held).ok());
  EXPECT_TRUE(Same(held, successor));
  EXPECT_TRUE(absl::IsDataLoss(held.Source(at::kCPU)("absent", {1}).status()));
}

v1::WeightGroup GroupOf(int size, int member) {
  v1::WeightGroup group;
  group.set_id(1);
  group.set_size(size);
  group.set_member(member);
  return group;
}

TEST(BroadcastGroup, BringsServersOfAnyVersionsUpToDateWithTheLeastThatServesAll) {
  std::vector<LatestWeights> versions = {{RandomImage(/*large=*/true)}};
  for (int step = 1; step <= 2; ++step) {
    auto [image, delta] = Step(versions.back().image);
    versions.push_back({std::move(image), versions.back().deltas});
    versions.back().deltas.push_back(std::move(delta));
  }
  const LatestWeights& latest = versions.back();
  const int64_t last_delta = latest.deltas[1].codes.numel();
  struct Case {
    int held[2];  // -1 is nothing
    int64_t bytes;
  };
  const Case cases[] = {{{1, -1}, latest.image.layout->bytes},
                        {{1, 1}, last_delta},
                        {{2, 0}, latest.deltas[0].codes.numel() + last_delta},
                        {{2, 2}, 0}};
  OnRanks(3, [&](const MeetingPoint& where, int member) {
    const auto group = BroadcastGroup::Join(where, GroupOf(3, member), {TestDevice()}, {}).value();
    for (const auto& [steps, bytes] : cases) {
      if (member == 0) {
        EXPECT_EQ(group->Send(latest), bytes);
        continue;
      }
      const int step = steps[member - 1];
      WeightImage held = step < 0 ? WeightImage() : Clone(versions[step].image);
      EXPECT_EQ(group->Receive(held).value(), bytes);
      EXPECT_TRUE(Same(held, latest.image));
    }
  });
}

TEST(GroupSeat, LeavingEndsAWaitForAPeerThatNeverComesOrFallsSilent) {
  for (const bool comes : {false, true}) {
    const auto host = RendezvousHost::Start({"127.0.0.1", 0}).value();
    const BroadcastOptions options = {.timeout = absl::Hours(1)};
    const auto ended = std::make_shared<std::promise<absl::Status>>();
    std::optional<GroupSeat> seat(std::in_place, host->where(), GroupOf(2, 1), options);
    seat->Post([ended](const auto& group) {
      WeightImage held;
      ended->set_value(
          Caught([&] { return group.ok() ? (*group)->Receive(held).status() : group.status(); }));
    });
    std::unique_ptr<BroadcastGroup> silent;
    if (comes) silent = BroadcastGroup::Join(host->where(), GroupOf(2, 0), options, {}).value();
    seat.reset();
    std::future<absl::Status> status = ended->get_future();
    ASSERT_EQ(status.wait_for(std::chrono::minutes(1)), std::future_status::ready);
    EXPECT_THAT(status.get().message(), testing::HasSubstr("called off"));
  }
}

}  // namespace
}  // namespace hone
