import { INotebookModel } from '@jupyterlab/notebook';

const KEY = 'devwidget';
const FORMAT = 1;
const SPEC = /^(?!(?:off|restart|apply)\b)\w[\w:,./-]{0,119}( --count \d{1,3})?( --kernel \w[\w.-]{0,49})?$/i;

/** A notebook may come from anyone, so all but a plain spec in the known format counts as nothing. */
export function storedSpec(notebook: INotebookModel): string | null {
  const stored = notebook.getMetadata(KEY) as { version?: unknown; spec?: unknown } | null | undefined;
  return stored?.version === FORMAT && typeof stored.spec === 'string' && SPEC.test(stored.spec)
    ? stored.spec
    : null;
}

export function storeSpec(notebook: INotebookModel, spec: string | null): void {
  if (notebook.readOnly || spec === storedSpec(notebook)) {
    return;
  }
  if (spec && SPEC.test(spec)) {
    notebook.setMetadata(KEY, { version: FORMAT, spec });
  } else {
    notebook.deleteMetadata(KEY);
  }
}
