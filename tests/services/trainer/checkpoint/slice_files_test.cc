#include "services/trainer/checkpoint/slice_files.h"

#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "common/hub/tensor_pieces.h"
#include "common/weights/safetensors.h"
#include "tests/support/scratch_folder.h"

namespace hone {
namespace {

class CountingFolder final : public Folder {
 public:
  explicit CountingFolder(const std::filesystem::path& path) : Folder(path), inner_(Local(path)) {}

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& file) const override {
    return inner_->Create(file);
  }
  absl::StatusOr<int64_t> Size(const std::string& file) const override {
    return inner_->Size(file);
  }
  absl::Status Read(const std::string& file, int64_t offset, std::span<char> out) const override {
    bytes_read += std::ssize(out);
    return inner_->Read(file, offset, out);
  }

  mutable int64_t bytes_read = 0;

 private:
  const std::shared_ptr<const Folder> inner_;
};

// Evenly, or at random places, which may leave a rank with nothing.
std::vector<NamedSlices> Cut(const NamedTensors& tensors, int ranks, std::mt19937* random) {
  std::vector<NamedSlices> slices(ranks);
  for (const auto& [name, tensor] : tensors) {
    const int64_t size = tensor.numel();
    std::vector<int64_t> cuts = {0, size};
    for (int i = 1; i < ranks; ++i)
      cuts.push_back(random != nullptr ? (*random)() % (size + 1) : size * i / ranks);
    std::ranges::sort(cuts);
    for (int i = 0; i < ranks; ++i) {
      slices[i][name] = {tensor.sizes().vec(), cuts[i],
                         tensor.view(-1).slice(0, cuts[i], cuts[i + 1])};
    }
  }
  return slices;
}

void Save(const std::vector<NamedSlices>& ranks, const std::filesystem::path& folder) {
  CheckpointManifest manifest;
  const FileSink sink = Summing(SinkOf(Folder::Local(folder)), manifest.blocks);
  for (int i = 0; i < std::ssize(ranks); ++i) {
    const std::string file = RankFile(kOptimizerStem, i, static_cast<int>(ranks.size()));
    ASSERT_TRUE(WriteSafetensors(StoredPieces(ranks[i], i == 0), sink, file).ok());
    manifest.checksums[file] = manifest.blocks.at(file).OfWholeFile();
  }
  ASSERT_TRUE(CheckpointFolder(folder).WriteManifest(manifest).ok());
}

absl::Status Read(std::shared_ptr<const Folder> folder, const std::vector<NamedSlices>& ranks,
                  int rank) {
  CheckpointReader reader = CheckpointReader::Open(std::move(folder)).value();
  return ReadSlices(reader, kOptimizerStem, ranks[rank], (rank + 0.5) / ranks.size(),
                    Landing::kOverwrite);
}

NamedTensors ZerosLike(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = at::zeros_like(tensor);
  return tensors;
}

TEST(SliceFiles, AnyCutsAreReadFromAnyOthers) {
  for (int seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    at::manual_seed(seed);
    const NamedTensors saved = {{"large", at::randn({700 + seed, 1031})},
                                {"codes", at::randint(256, {3, 5 + seed}, at::kByte)},
                                {"narrow", at::randn({seed + 1}, at::kBFloat16)}};
    const ScratchFolder folder;
    Save(Cut(saved, 1 + seed, &random), folder.path());
    ASSERT_TRUE(CheckpointFolder(folder.path()).Verify(/*with_optimizer=*/true).ok());
    const NamedTensors read = ZerosLike(saved);
    const auto ranks = Cut(read, 1 + static_cast<int>(random() % 5), &random);
    for (int rank = 0; rank < std::ssize(ranks); ++rank)
      ASSERT_EQ(Read(Folder::Local(folder.path()), ranks, rank), absl::OkStatus());
    for (const auto& [name, tensor] : saved) EXPECT_TRUE(read.at(name).equal(tensor)) << seed;
  }
}

TEST(SliceFiles, ARankReadsAndChecksLittleBesidesItsOwn) {
  const NamedTensors saved = {{"weight", at::randn({2048, 4096})}};
  const auto ranks = Cut(ZerosLike(saved), 4, nullptr);
  for (const int writers : {1, 2, 4}) {
    const ScratchFolder scratch;
    Save(Cut(saved, writers, nullptr), scratch.path());
    const auto folder = std::make_shared<CountingFolder>(scratch.path());
    std::fstream(scratch.path() / RankFile(kOptimizerStem, writers - 1, writers))
            .seekp(-2 * kBlockBytes, std::ios::end)
        << "bit rot";
    EXPECT_TRUE(Read(folder, ranks, 2).ok());
    EXPECT_LT(folder->bytes_read, saved.at("weight").nbytes() / 4 + 4 * kBlockBytes);
    EXPECT_TRUE(absl::IsDataLoss(Read(folder, ranks, 3)));
  }
}

TEST(SliceFiles, AnotherShapeOrAMissingTensorIsRefused) {
  const ScratchFolder folder;
  Save(Cut({{"weight", at::ones({4, 6})}}, 2, nullptr), folder.path());
  for (const auto& [name, rows] : {std::pair("weight", 6), std::pair("bias", 4)}) {
    const auto ranks = Cut({{name, at::zeros({rows, 24 / rows})}}, 1, nullptr);
    EXPECT_TRUE(absl::IsInvalidArgument(Read(Folder::Local(folder.path()), ranks, 0))) << name;
  }
}

// Otherwise the orchestrator would choose it again and again, and the trainer refuse it.
TEST(SliceFiles, AManifestWithAWrongBlockIsDamage) {
  const ScratchFolder scratch;
  Save(Cut({{"weight", at::ones({4, 6})}}, 2, nullptr), scratch.path());
  const CheckpointFolder folder(scratch.path());
  CheckpointManifest manifest = folder.ReadManifest().value();
  manifest.blocks.begin()->second.crc32c[0] ^= 1;
  ASSERT_TRUE(folder.WriteManifest(manifest).ok());
  EXPECT_TRUE(absl::IsDataLoss(folder.Verify(/*with_optimizer=*/true).status()));
}

}  // namespace
}  // namespace hone
