// What the names of a dataset's files say, by the conventions of the `datasets` library.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace hone {

// Paths within a dataset's folder.
using FileNames = std::vector<std::string>;

// In a format that hone reads, and neither hidden nor a description of the data.
bool IsDataFile(std::string_view path);

// Numbers go by their value, so that part-2 comes before part-10.
void SortNaturally(FileNames& files);

// `*` and `?` stay within a name, and `**` crosses folders.
FileNames MatchGlob(const FileNames& files, std::string_view glob);

// Where no name tells a split, all are `train`. Where some do, the others are in none.
std::map<std::string, FileNames> SplitByName(const FileNames& files);

}  // namespace hone
