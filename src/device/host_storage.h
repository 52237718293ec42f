#pragma once

#include "keel/device/host_storage.h"
