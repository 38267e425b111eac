import { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog, ICommandPalette, InputDialog } from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';

import { current, entries, fullLabel } from './choices';
import { OFF, Place } from './kernel/protocol';
import { DeviceModel, DeviceModels } from './model';
import { goTo } from './navigation';
import { Details } from './views/details';
import { canPark, canRecover } from './work';

interface Command {
  label: string;
  when(model: DeviceModel): unknown;
  run(model: DeviceModel, panel: NotebookPanel): unknown;
}

const COMMANDS: Record<string, Command> = {
  choose: {
    label: 'Change Device…',
    when: ({ link }) => link.kernelKind === 'python',
    run: askForDevice,
  },
  details: {
    label: 'Show Device Details',
    when: ({ link }) => link.state,
    run: showDetails,
  },
  'return-to-last': {
    label: 'Return to the Last Device',
    when: ({ offer }) => offer,
    run: model => model.returnToLast(),
  },
  restart: {
    label: 'Restart Worker and Keep Variables',
    when: ({ link }) => link.state?.spec,
    run: ({ link }) => link.move({ action: 'restart' }),
  },
  apply: {
    label: 'Apply Late Device Settings and Keep Variables',
    when: ({ link }) => Object.keys(link.state?.status.pending ?? {}).length,
    run: ({ link }) => link.move({ action: 'apply' }),
  },
  recover: {
    label: 'Recover Variables from the Checkpoint',
    when: ({ link }) => canRecover(link),
    run: ({ link }) => link.move({ action: 'recover' }),
  },
  park: {
    label: 'Park Notebook and Free Its Device',
    when: ({ link }) => canPark(link.state),
    run: ({ link }) => link.move({ action: 'park' }),
  },
  wake: {
    label: 'Wake Parked Notebook',
    when: ({ link }) => link.state?.status.parked,
    run: ({ link }) => link.send({ action: 'wake' }),
  },
  'go-to-freeze': {
    label: 'Go to the Cell That Froze the Device',
    when: firstFreeze,
    run: (model, panel) => goTo(panel, firstFreeze(model) ?? {}),
  },
  dismiss: {
    label: 'Dismiss Device Notices',
    when: ({ link }) => link.error ?? link.state?.caveats ?? link.state?.notices.length,
    run: ({ link }) => {
      link.state?.notices.forEach(({ id }) => link.send({ action: 'dismiss', id }));
      link.send({ action: 'dismiss_caveats' });
      link.dismissError();
    },
  },
  off: {
    label: 'Stop Worker and Return to the Host Kernel',
    when: ({ link }) => link.state?.spec ?? link.state?.status.worker_pid,
    run: ({ link }) => link.choose(OFF),
  },
};

export function addCommands(
  app: JupyterFrontEnd,
  palette: ICommandPalette | null,
  models: DeviceModels,
  inFront: () => NotebookPanel | null,
): void {
  for (const [name, command] of Object.entries(COMMANDS)) {
    const id = `devwidget:${name}`;
    const target = (): NotebookPanel | null => {
      const panel = inFront();
      return panel && command.when(models.of(panel)) ? panel : null;
    };
    app.commands.addCommand(id, {
      label: command.label,
      isEnabled: () => target() !== null,
      execute: () => {
        const panel = target();
        return panel && command.run(models.of(panel), panel);
      },
    });
    palette?.addItem({ command: id, category: 'Device' });
  }
}

async function askForDevice(model: DeviceModel): Promise<void> {
  const usable = entries(model).filter(one => one.usable);
  const { value } = await InputDialog.getItem({
    title: 'Change Device',
    items: usable.map(fullLabel),
    current: usable.findIndex(one => one.spec === (current(model) ?? OFF)),
    okLabel: 'Switch',
  });
  const chosen = usable.find(one => fullLabel(one) === value);
  if (chosen) {
    model.link.choose(chosen.spec);
  }
}

/** A dialog, because Notebook 7 has no status bar to open them from. */
function showDetails(model: DeviceModel, panel: NotebookPanel): Promise<unknown> {
  const body = new Details(panel, model);
  const dialog = new DialogWithControls({
    title: 'Device',
    body,
    buttons: [Dialog.okButton({ label: 'Close' })],
  });
  body.onDone = () => dialog.resolve();
  return dialog.launch();
}

/** A plain dialog takes every Enter for its own buttons. */
class DialogWithControls extends Dialog<unknown> {
  override handleEvent(event: Event): void {
    const isEnter = event instanceof KeyboardEvent && event.key === 'Enter';
    if (!(isEnter && (event.target as Element).matches('.devwidget-details button'))) {
      super.handleEvent(event);
    }
  }
}

function firstFreeze({ link }: DeviceModel): Place | undefined {
  return Object.values(link.state?.status.frameworks ?? {})
    .filter(one => one.frozen_by)
    .sort((a, b) => a.frozen_by!.cell - b.frozen_by!.cell)[0];
}
