import graphlib

import grimp


def test_no_modules_of_the_package_import_each_other():
    """Imports inside functions count too. Those made only for type checking do not."""
    graph = grimp.build_graph("bitjang", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    # Raises CycleError, which lists the modules of a cycle.
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("bitjang._audit.postgres") < order.index("bitjang._audit.reading")
