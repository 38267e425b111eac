import { TARGET } from './protocol';
import { Content } from './wire';

/**
 * It runs in a namespace of its own, and without the notebook's folder on the path: opening a notebook
 * must not run a file that lies beside it. A devwidget that is loaded already knows it by its first line.
 */
export const LOADING_CODE = `# ${TARGET}: watch
exec("""
import importlib.util, sys, IPython
path, sys.path[:] = sys.path[:], filter(None, sys.path)
try:
    if importlib.util.find_spec("${TARGET}"):
        import ${TARGET}
        ${TARGET}._watch(IPython.get_ipython())
finally:
    sys.path[:] = path
""", {})`;

export const ABORTED = 'devwidget was not loaded, because a cell before it failed. Choose again.';
export const UNLOADED = 'devwidget has been unloaded. Open this list to load it again.';
export const NOT_INSTALLED =
  "devwidget is not installed in this kernel's environment. " +
  'Install it there with %pip install and the path of its wheel or checkout, then choose again.';
export const OTHER_VERSION =
  'The JupyterLab extension and the kernel have different versions of devwidget. ' +
  'To use the toolbar, update devwidget in both environments, then restart JupyterLab.';

export function whyNotLoaded(reply: Content): string {
  if (reply.status !== 'error') {
    return reply.status === 'ok' ? NOT_INSTALLED : ABORTED;
  }
  const [name, value] = [String(reply.ename), String(reply.evalue)];
  if (name === 'AttributeError' && value.includes("'_watch'")) {
    return OTHER_VERSION;
  }
  return name === 'ModuleNotFoundError' && value.includes(`'${TARGET}'`)
    ? NOT_INSTALLED
    : `devwidget could not be loaded. ${name}: ${value}`;
}
