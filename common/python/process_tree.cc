#include "common/python/process_tree.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace hone {

namespace fs = std::filesystem;

TreeUsage MeasureTree(pid_t root) {
  TreeUsage usage;
  for (std::vector<pid_t> open = {root}; !open.empty();) {
    const fs::path process = fs::path("/proc") / std::to_string(open.back());
    open.pop_back();
    int64_t mapped_pages = 0, resident_pages = 0;
    std::ifstream(process / "statm") >> mapped_pages >> resident_pages;
    usage.resident_bytes += resident_pages * getpagesize();

    std::error_code error;
    for (fs::directory_iterator thread(process / "task", error), end; thread != end;
         thread.increment(error)) {
      std::string line;
      std::getline(std::ifstream(thread->path() / "stat"), line);
      const size_t name_end = line.rfind(") ");  // the state follows
      usage.computing |=
          name_end != line.npos && (line[name_end + 2] == 'R' || line[name_end + 2] == 'D');
      std::ifstream children(thread->path() / "children");
      for (pid_t child = 0; children >> child;) open.push_back(child);
    }
  }
  return usage;
}

}  // namespace hone
