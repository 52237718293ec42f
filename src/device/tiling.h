#pragma once

#include "keel/device/tiling.h"
