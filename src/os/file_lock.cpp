#include "os/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "os/files.h"

namespace keel {

Result<Descriptor> try_lock_file(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return file_failure("create", path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR)) {
    return Descriptor();
  }
  // Some programs delete a lock file as they release it, and a deleted file excludes nobody.
  struct stat locked {};
  struct stat named {};
  if (fstat(file.get(), &locked) != 0) return file_failure("lock", path);
  if (stat(path.c_str(), &named) != 0 || named.st_ino != locked.st_ino) return Descriptor();
  return file;
}

}  // namespace keel
