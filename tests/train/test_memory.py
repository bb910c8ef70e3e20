import platform
import resource

import numpy as np
import pytest

from edgeosr.train.memory import retain_freed_memory


def count_page_faults_of_large_allocation():
    initial_count = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    np.ones(400 << 20, np.uint8)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - initial_count


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.slow
def test_memory_is_retained_inside_context_and_released_after():
    with retain_freed_memory():
        count_page_faults_of_large_allocation()
        retained_fault_count = count_page_faults_of_large_allocation()
    count_page_faults_of_large_allocation()
    assert retained_fault_count < 20 < count_page_faults_of_large_allocation()
