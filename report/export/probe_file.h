#include "report/folder/output_folder.h"
