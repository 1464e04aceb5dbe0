#ifndef QUANTD_SERVER_STORE_FOLDER_OBJECTS_H_
#define QUANTD_SERVER_STORE_FOLDER_OBJECTS_H_

#include <filesystem>
#include <memory>

#include "server/store/object_store.h"

namespace quantd {

// Each object is the file at its key. It is replaced whole, and a conditional
// change holds a lock on it.
std::unique_ptr<ObjectStore> OpenFolderObjects(std::filesystem::path folder);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_FOLDER_OBJECTS_H_
